"""`fit`."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

from treeopt.core.history import History
from treeopt.core.network import Network
from treeopt.errors import DataError, HyperparameterError
from treeopt.fields import Count, Flag, Natural, check
from treeopt.train.evaluation import Evaluation, check_optional
from treeopt.train.pacing import interrupt_deferred
from treeopt.train.progress import Progress
from treeopt.train.scores import as_metrics
from treeopt.train.trainer import Trainer
from treeopt.train.turns import costs_in


def fit(
    network: Network,
    train: Any,
    valid: Any = None,
    *,
    epochs: int | None = None,
    until_epoch: int | None = None,
    steps_per_epoch: int | None = None,
    batch_size: int | None = 128,
    shuffle: bool = True,
    optimizers: Sequence[str] | None = None,
    metrics: Any = (),
    progress: bool = True,
) -> History:
    """Train the network, and return the history of this call.

    Args:
        network: What `tree.network()` built. Shuffles and schedules carry on from its last `fit`.
        train: Arrays by input name, or a re-iterable of such batches, which are used as given.
        valid: Data of the same form, scored after each epoch under names that start "valid_".
        epochs: How many more epochs to train; 1 if `until_epoch` is not given either.
        until_epoch: Train until the network has had this many epochs in all.
        steps_per_epoch: Make an epoch this many steps, instead of one pass over the data.
        batch_size: Rows in a batch, of which the last may have fewer. None means all rows.
        shuffle: Whether each pass takes the rows in a new order.
        optimizers: Names of optimizers that take turns, one batch each. By default all run on each.
        metrics: Names such as "accuracy", or functions of a symbolic prediction and target.
        progress: Whether to show a progress bar.
    """
    check_optional(Natural, "fit", epochs=epochs, until_epoch=until_epoch)
    check_optional(Count, "fit", steps_per_epoch=steps_per_epoch, batch_size=batch_size)
    check(Flag, "fit", shuffle=shuffle)
    if epochs is not None and until_epoch is not None:
        raise HyperparameterError("fit takes either epochs or until_epoch, not both")
    metrics, turns = as_metrics(metrics), _as_turns(optimizers)
    trainer = Trainer(network, train, batch_size, shuffle, steps_per_epoch, turns, metrics)
    validation = None
    if valid is not None:
        try:
            validation = Evaluation(
                network,
                valid,
                metrics,
                batch_size,
                costs_in(network, turns),
                required=trainer.supplied,
            )
        except DataError as error:
            raise DataError(f"in the validation data, {error}") from None

    done = network.position.epochs
    last = done + (1 if epochs is None else epochs) if until_epoch is None else until_epoch
    used_up = trainer.dataset.is_one_shot and not steps_per_epoch
    if last - done > 1 and (used_up or (validation and validation.dataset.is_one_shot)):
        raise DataError(
            "a generator or other iterator lasts for one epoch only: pass a list of batches, or an "
            "object whose __iter__ starts again"
        )
    history = History()
    if last <= done:
        return history
    trainer.take_up()
    steps = trainer.steps_per_epoch and (
        trainer.steps_per_epoch * (last - done) - network.position.steps_into_epoch
    )
    with closing(Progress(progress, steps, last)) as bar:
        for epoch in range(done + 1, last + 1):
            while taken := trainer.advance():
                bar.advance(taken)
            scores = trainer.epoch_scores()
            if validation:
                held_out = validation(seed=(network.seed, "validation"))
                scores |= {f"valid_{name}": value for name, value in held_out.items()}
            with interrupt_deferred():
                trainer.end_epoch()
                for record in (history, network.history):
                    record.append(epoch, scores)
            bar.show(epoch, scores)
    return history


def _as_turns(optimizers: Sequence[str] | None) -> tuple[str, ...] | None:
    if optimizers is None:
        return None
    if not optimizers:
        raise HyperparameterError("fit: 'optimizers' must name at least one optimizer")
    return (optimizers,) if isinstance(optimizers, str) else tuple(optimizers)
