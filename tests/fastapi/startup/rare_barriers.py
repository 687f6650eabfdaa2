"""A pytest plugin for the shop's own tests, which wait seldom, and whose many feeds make frequent barriers costly."""

from materializer.testing import project

project._BARRIER_SECONDS = 0.3
