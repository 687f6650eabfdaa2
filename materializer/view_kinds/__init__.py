"""What differs between kinds of view, behind the protocol that the rest of the runtime sees."""
