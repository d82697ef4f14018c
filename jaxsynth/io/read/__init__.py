"""The steps from a vendor's file to clean bars, in the order in which `jaxsynth.read` takes them.

1. Files become tables: `sources`, with `files`, `delimited` and `binary`. `memory` refuses what will not fit.
2. Tables become rows of time, symbol and price: `tables`. `reader` and `series` say which column is which, by the
   names in `vendors` or by `guesses`; `cells` and `stamps` read the values; and `keys` tells securities apart.
3. Rows become bars on a session: `clean`, with `rows`, `prices`, `conflicts`, `window`, `resample`, `periods`,
   `mixtures` and `hours`.
4. Bars are repaired: `repairs` and `thin` for gaps; `jumps`, with `prints`, `splits` and `evidence`, for prices.

A step that changes the data appends a `Repair` to the list called `made`.
"""
