"""What each process of the shop's tests runs first. The collector would walk all that is imported, again and again."""

import gc

gc.set_threshold(200_000)
