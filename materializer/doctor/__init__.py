"""`doctor`: trying on the user's own server each thing that the guarantees rest on."""

from materializer.doctor.examination import examine
from materializer.doctor.report import DoctorReport

__all__ = ["DoctorReport", "examine"]
