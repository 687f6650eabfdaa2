"""The names under which `stand_in` and `checks` import from `unknowns`."""

from materializer.testing.unknowns import Unknown, Unknowns

Doubt = Unknown
Doubts = Unknowns
