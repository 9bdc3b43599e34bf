"""`suffuse.parallelize`: modules that compile themselves when they are called.

`models` gives each submodule a unit (`units`), through which its calls go. The outermost call looks
for a plan (`plans`) that suits its `arguments` and the module's state (`snapshots`), and otherwise
makes one (`capturing`). A plan is `guards` on values, `programs`, and any `eager_calls` between.

A module that cannot be captured is *open*: its own code runs in PyTorch, and each submodule that it
calls is then an outermost call. Methods such as a VAE's `decode` are open in just that way.
"""
