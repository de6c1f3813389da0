"""The `[pretrain.LABEL]` tables: how a representation is made."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from oml_runner.kinds.section import Added, Choices, Count, Natural, NonNegative, Positive, Section


class Scratch(Section):
    """No pretraining. Unless the protocol says otherwise, every layer learns online."""

    revision: ClassVar[int] = 1
    kind: Literal["scratch"]


class Validation(Section):
    """Online learning of validation tasks on the frozen encoder, now and then during training."""

    every: Natural = 0
    """Steps between validations. 0 turns them off."""
    keep_best: bool = False
    """Keep the weights that validated best, instead of the last."""
    learned: Count = 10
    """Classes or functions in each validation stream."""
    streams: Count = 4
    """Validation streams."""
    train_samples: Count = 15
    """Samples learned of each class or function."""
    test_samples: Count = 5
    """Other samples of each, for the score."""
    batch_size: Count = 1
    """Samples in each online step."""
    optimizer: Literal["sgd", "adam"] = "sgd"
    """The online optimiser."""
    lr_candidates: Choices[Positive] = Field(default=[0.03, 0.01, 0.003, 0.001])
    """Online rates. The best one's score counts."""


class Trained(Section):
    """The outer optimisation, by Adam, that all trained methods share."""

    revision: ClassVar[int] = 1
    steps: Count = 20_000
    """Optimiser steps."""
    lr: Positive = 1e-4
    """Adam's rate."""
    schedule: Literal["constant", "cosine"] = "constant"
    """Keep the rate, or lower it to zero along half a cosine."""
    warmup_steps: Natural = 0
    """Steps over which the rate first rises linearly."""
    weight_decay: NonNegative = 0.0
    """Decoupled weight decay, as in AdamW."""
    clip_norm: NonNegative = 0.0
    """Largest norm of the whole gradient. 0 means no limit."""
    clip_value: NonNegative = 0.0
    """Largest size of each gradient entry. 0 means no limit."""
    rebuild_optimizer: bool = False
    """Forget Adam's moments at every step, as the report's code does."""
    precision: Literal["fp32", "tf32", "bf16"] = "fp32"
    """Arithmetic of the encoder. `tf32` acts on CUDA only; under `bf16` the head stays fp32."""
    compile: bool = False
    """Run the encoder through `torch.compile`, which needs a C++ compiler."""
    logit_scale: Positive = 1.0
    """Factor on the logits of the training loss, for features of unit length."""
    validation: Validation = Validation()
    """Validation during training."""


class Supervised(Trained):
    """Ordinary training on independent batches."""

    batch_size: Count = 256
    """Samples in each step."""
    cosine_head: bool = False
    """Scale the output layer's rows to length 1 and drop its bias."""


class Pretraining(Supervised):
    """The paper's Pretraining baseline. `evaluation.frozen_layers` says where it is cut."""

    kind: Literal["pretraining"]


class Srnn(Supervised):
    """SR-NN: Pretraining with the Set-KL penalty on each feature's mean activation."""

    kind: Literal["srnn"]
    beta: Positive = 0.1
    """The mean activation above which a unit is penalised."""
    penalty: Positive = 1.0
    """Weight of the penalty."""


class Episodic(Trained):
    """Meta-training: SGD along a trajectory, then a loss on a query batch."""

    tasks: Count = 3
    """Classes or functions in a trajectory."""
    shots: Count = 5
    """Samples of each class or function in the trajectory."""
    queries: Count = 5
    """Samples of each in the query batch."""
    query_from: Literal["unseen", "trajectory", "both"] = "unseen"
    """Whether those are fresh, the trajectory's own, or fresh and joined by all the trajectory."""
    remember: Natural = 0
    """Further query images, one each of classes outside the trajectory."""
    halves: bool = False
    """Draw trajectories from the first half of the classes, and `remember` from the second."""
    neighbours: Annotated[Count, Added(1)] = 1
    """Draw a trajectory's classes in runs of so many consecutive ones. In Omniglot those mostly
    share an alphabet, and so are hard to tell apart."""
    inner_lr: Positive = 0.03
    """SGD's rate in the inner loop."""
    first_order: bool = False
    """Treat the inner gradients as constants."""
    reset: Literal["none", "rows", "output_layer", "zero"] = "none"
    """Before each trajectory, redraw its classes' output rows or the whole output layer.
    With `zero` the output layer starts at zero, and has one output per task."""


class Oml(Episodic):
    """OML (the report's MRCL): the head learns the trajectory's tasks one after another."""

    kind: Literal["oml"]
    inner_batch_size: Count = 1
    """Samples in each inner step."""
    order: Literal["correlated", "shuffled"] = "correlated"
    """`shuffled` mixes the trajectory's tasks, which is the report's reading of Oracle."""
    truncate: Natural = 0
    """Take the query loss and cut the graph after every so many inner steps. 0 never cuts."""


class MamlRep(Episodic):
    """MAML-Rep: every inner step of the head sees the whole support set."""

    kind: Literal["maml_rep"]
    tasks: Count = 5
    """Classes or functions in the support set."""
    inner_steps: Count = 5
    """Inner steps."""


class Anml(Episodic):
    """ANML: the inner loop adapts the encoder and the head, but not `model.gate`."""

    kind: Literal["anml"]
    inner_batch_size: Count = 1
    """Samples in each inner step."""


TrainedMethod = Pretraining | Srnn | Oml | MamlRep | Anml
Method = Annotated[Scratch | TrainedMethod, Field(discriminator="kind")]
