"""The data path of one view: from hints and scans, through lanes, to its table."""
