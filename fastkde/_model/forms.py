"""The names of the shapes to which a rule can hold H."""

from typing import Literal, get_args

Form = Literal["full", "diagonal", "scalar"]
FORMS = get_args(Form)
