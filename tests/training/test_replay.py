import itertools

import torch

from insulens.training.replay import replay_batches


def build_batch(class_id):
    canvases = torch.zeros(2, 32, 32, 3, dtype=torch.uint8)
    canvases[:, 4:10, 7:20] = 255
    boxes = torch.tensor([7.0, 4, 20, 10]).expand(2, 1, 4)
    return canvases, boxes, torch.full((2, 1), class_id), torch.zeros(2, 1, dtype=torch.bool)


def test_replayed_boxes_enclose_their_objects_in_every_orientation():
    batches = list(replay_batches(map(build_batch, range(40)), 3, torch.device("cpu"), seed=0))
    assert len(batches) == 160
    for batch in batches:
        rows, columns = batch.canvases[1, ..., 0].nonzero().T
        expected_box = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        assert batch.boxes[1, 0].tolist() == expected_box
    assert len({tuple(batch.boxes[0, 0].tolist()) for batch in batches}) == 8


def test_each_new_batch_is_unchanged_and_followed_by_replays_of_earlier_ones():
    batches = replay_batches(map(build_batch, range(20)), 2, torch.device("cpu"), seed=0)
    replayed_ids = set()
    for index, (new_batch, *replays) in enumerate(itertools.batched(batches, 3, strict=True)):
        assert all(map(torch.equal, new_batch, build_batch(index)))
        assert all(replay.class_ids.max() <= index for replay in replays)
        replayed_ids |= {index - int(replay.class_ids.max()) for replay in replays}
    assert len(replayed_ids) > 5
