"""A Griffe extension for the Python reference. It leaves parameters such as `_tuning` out of the signatures."""

import griffe


class HidePrivateParameters(griffe.Extension):
    def on_function_instance(self, *, func: griffe.Function, **_: object) -> None:
        func.parameters = griffe.Parameters(*(each for each in func.parameters if not each.name.startswith("_")))
