"""From two runs to one score per arm for each independent input.

`pairing` looks both arms up by case, `selection` picks the cases, `units` counts each input once,
and `sample` holds the arrays that the gates see.
"""
