"""Drawing and the live views."""
