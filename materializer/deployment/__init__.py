"""What is deployed: the state machine, its stored form, and what follows from it for owners and for waits."""
