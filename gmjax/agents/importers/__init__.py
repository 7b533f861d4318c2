"""Readers of the checkpoint files that other libraries write.

A file's contents decide how it is read, and not its name. Policies and values are tested to agree
within 1e-4 with those of PyTorch, Stable-Baselines3 and sb3-contrib.

**Stable-Baselines3.** `MlpPolicy`, `CnnPolicy` and `MultiInputPolicy` are read with a shared or a
separate extractor, and with Tanh, ReLU, LeakyReLU, ELU, GELU or SiLU. Observations and actions may
be `Box`, `Discrete`, `MultiDiscrete` or `MultiBinary`, and observations also a `Dict` of these with
up to 8 images.

- An action space with a `start` other than 0 is refused, because Stable-Baselines3 ignores it.
- Images are taken as `model.predict` takes them: in the saved shape as they are, and with the
  channels last transposed. A cube is never transposed.
- The value of DQN and QR-DQN is the largest Q-value, which in QR-DQN is the mean of the quantiles.
  SAC, TQC, TD3 and DDPG have no value.
- SAC and TQC, and gSDE with `squash_output`, are measured before their tanh, and squashed into the
  box when they act. Other `Box` actions are left for the environment to clip.
- gSDE is the Gaussian that it implies in each state, with its noise drawn anew at every step.
- With a CNN, the sites follow the first image, "pre" and "fc" lie round its dense layer, and the
  other parts of a `Dict` are the context. Otherwise "pre" and "fc" lie round the actor's last
  hidden layer. "pre" keeps PyTorch's order, channel by channel.

**RecurrentPPO** is read with any `lstm_hidden_size`, `n_lstm_layers`, `shared_lstm`,
`enable_critic_lstm` and `net_arch`. `bias=False` is honoured and `dropout` is off, as in
`model.predict`. `bidirectional` and `proj_size` are refused, because RecurrentPPO itself cannot run
them. The memory is `{"actor": (h, c)}`, with a like entry "critic" if the critic has its own LSTM.
Each array has the shape [layers, units], and starts at zero.

After any convolutions, its sites are the extractor's "features", the output of the "lstm", and the
actor's hidden layers "actor1" and so on. The last two sites are always named "pre" and "fc"
instead. An intervention at the LSTM's output or later leaves the memory alone; to change what is
remembered, intervene at the site "memory".

**VecNormalize.** The statistics become part of the network, so the agent takes raw observations,
and its untrained copies normalize alike. Normalized images are taken as bytes. A file beside
NAME.zip is used only if it is shown to be the model's own:

- NAME/vecnormalize.pkl, NAME_vecnormalize.pkl and PREFIX_vecnormalize_N_steps.pkl are known by
  their names.
- The RL Zoo's best_model.zip and checkpoints get the final model's file, as in the Zoo, if both
  zips record the same start of training.
- vecnormalize.pkl or vec_normalize.pkl must turn the last raw observation into the one that the
  model last saw. That holds if both were saved after `learn`, with no step in between.

An agent is refused if its statistics are missing or may be another model's, if several different
files could be them, or if they are for another shape. The card's `recipe.normalization` says what
was used.

**State dicts** may be in a PyTorch zip, in the format before PyTorch 1.6, or in safetensors, under
any keys up to 8 deep. The prefixes `module.` and `_orig_mod.` are dropped, and weights become
float32. Widths, depth and the number of actions come from the tensors' shapes. The rest is not
recorded, so it is assumed:

- Images are square, and come as [n, height, width, channels]; CleanRL's `ppo_atari` also takes its
  own order. IMPALA's side is one that each block halves exactly.
- Eight sizes give a Nature CNN the same tensors. The side is taken to be 84 if that is one of them,
  and otherwise the multiple of 8. For another with ManiSkill, use
  `agent.replace(network=agent.network.clone(observation_shape=(100, 100, 3)))`.
- A ManiSkill agent takes `{"image": rgb, "body": state}`, or the image alone if it has no state.
- `ppo_atari_lstm` is read as a RecurrentPPO agent with a CNN and a shared LSTM. Its script resets
  the memory at each lost life, and gmjax where the environment's episode ends.

An optimizer's state, counters, scores and settings are skipped. An entry that may decide the policy
is refused, because each code base applies it by a formula that the file does not record. Such an
entry is a change of the actions, such as `log_std` or `action_scale`, or a normalizer. A normalizer
is known by a name such as `obs_rms`, or by having as many floats as an observation has numbers or
channels. Wrap a module that applies the entry, or pass `normalize=False` if the task normalizes
already.

**Limits.** These are refused: a whole pickled model; an unknown layout, or a missing or extra
layer; a cut-off file; weights that are not finite; a file over 2 GiB; an index of tensors over 4
MiB; a `data` or statistics over 128 MiB; and compressed parts that would grow past 16 MiB plus 100
times the file's size.

**Layouts** are known by their keys. A zip with `data` and `policy.pth` is Stable-Baselines3's.
CleanRL's have `actor.0`, `actor_mean.0`, `network.7` or, for Procgen, `network.0.conv`.
train-procgen-pytorch and procgen-tools have `embedder.block1.conv`, train-procgen-pfrl has
`conv_seqs.0.conv`, and ManiSkill has `feature_net.extractors.rgb.0.0`. The Procgen agents become an
`Impala`, and ManiSkill's a `NatureCNN`.
"""
