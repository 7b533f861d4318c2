"""Other people's live policies, traced and cut at their sites.

**Sites.** One site is enough. It then also appears as "pre", so rewiring trains nothing before it.
"input" is added when one array feeds the first site, and holds the observation as unscaled floats.
An integer observation must first be used as floats, as in `frames / 255`, or there is no "input"
and no saliency. Feature maps have their channels last at every site.

A separate critic may branch off anywhere. Parts of an observation that join after a site, such as a
body state or an action mask, become `agent.context(observations)`.

**The policy** is returned alone, or as `(policy, value)`. It may be:

- an array of logits, in which -inf masks an action, or a distribution of `gmjax.kernels`;
- from distrax, a `Categorical`, or a `Normal`, `Independent(Normal)` or `MultivariateNormalDiag`,
  also `Transformed` by `Tanh`;
- from TensorFlow Probability, a `Categorical`;
- from PyTorch, a `Categorical` or a list of them, a `Bernoulli`, or a `Normal` or a diagonal
  `MultivariateNormal`, also under `TanhTransform`.

Convert anything else in `call`. A Gaussian under tanh acts in [-1, 1]; for another box, return a
`kernels.SquashedGaussian`. A subclass must draw its parent's actions, so one with its own way to
sample is refused, though one of PyTorch's may reshape its samples.

Probabilities are refused, also when they are masked or smoothed. They are known by a sum of 1, or
by coming from a softmax, an exponential or a sigmoid with no logarithm or dense layer after it. If
your policy does use such numbers as logits, return their `log_softmax`.

**Derivatives** are those of the function that the policy computes. `stop_gradient`, `detach` and
your own gradient rules are left out, in the Fisher and in any training. Where a logarithm, a root
or an angle has no finite derivative, it gets 0, and so does a fully masked row of PyTorch's
attention.

**Checks.** The policy is traced once, with the values that it then reads from outside. The pieces
must give the original's outputs to 1e-3 of the largest (0.05 in half precision) on fifteen random
observations. Their floats lie in [0, 1), or have deviations of 1 or 30 round 0. Their integers
reach 255, or 2^17 where a PyTorch module computes with them as integers, but an index stays within
its table.

A live PyTorch module, and an `original` given to `wrap_functions`, are also compared on twenty
start states when the agent first meets a task, and on the bank of a diagnosis. A saved agent has no
original, so evaluate it once before you save it.

**These are refused:**

- a skip connection or parallel branch that takes a site's own input round it to the policy;
- a site that is in the critic only, runs twice, or lies inside `scan`, `vmap` or `remat`;
- a recurrent module that was given no `memory`, or that keeps its state in an attribute, since no
  episode could reset it;
- dropout or BatchNorm in training mode, BatchNorm without its `batch_stats`, sampled actions in
  place of logits, and NaN weights.

**Weights.** `agent.params` is a flat dictionary, with keys such as "params/Dense_0/kernel" or
"cnn.0.weight". Checkpoints of one module share their compiled programs, unless their constants
differ. Untrained baselines and rewiring need new weights. Unless you pass `init`, they come from:

- Linen: the module's own initializers.
- NNX: normal kernels of variance 1 / fan-in, unit scales and zero biases. There are none if the
  module has state besides parameters, batch statistics and random keys.
- PyTorch, which takes no `init`: uniform draws with the mean and variance of PyTorch's defaults,
  and not of your own initialization. A parameter outside the standard layers keeps its trained mean
  and variance, but a log deviation starts anew. Buffers stay, except a normalization layer's
  statistics.
"""
