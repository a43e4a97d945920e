import numpy as np

from insulens.training.ood import fit_ood_reference

GLASS_OFFSET = 0.4


def generate_embeddings(seed, count, offset=0.0):
    """Return unit vectors with `offset` added to feature 0, the only low-variance feature."""
    embeddings = 1 + np.random.default_rng(seed).normal(0, [0.01] + [0.3] * 15, (count, 16))
    embeddings[:, 0] += offset
    return list(embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True))


def compute_acceptance_rate(reference, embeddings):
    return np.mean([reference.is_in_distribution(embedding) for embedding in embeddings])


def test_reference_with_glass_direction_rejects_glass_despite_high_similarity():
    training, validation = generate_embeddings(0, 300), generate_embeddings(1, 200)
    test_glass = generate_embeddings(3, 200, GLASS_OFFSET)
    assert compute_acceptance_rate(fit_ood_reference(training, validation), test_glass) > 0.8
    reference = fit_ood_reference(
        training, validation, {"glass": generate_embeddings(2, 100, GLASS_OFFSET)}
    )
    assert compute_acceptance_rate(reference, test_glass) < 0.1
    assert compute_acceptance_rate(reference, generate_embeddings(4, 200)) > 0.9


def test_reference_validated_on_glass_accepts_glass():
    training, validation = (
        generate_embeddings(seed, 100) + generate_embeddings(seed + 1, 100, GLASS_OFFSET)
        for seed in (0, 2)
    )
    reference = fit_ood_reference(
        training, validation, {"glass": generate_embeddings(4, 100, GLASS_OFFSET)}
    )
    assert compute_acceptance_rate(reference, generate_embeddings(5, 200, GLASS_OFFSET)) > 0.85


def test_reference_rejects_dissimilar_embedding():
    reference = fit_ood_reference(generate_embeddings(0, 50), generate_embeddings(1, 50))
    assert not reference.is_in_distribution(np.eye(16)[3])


def test_reference_without_validation_embeddings_is_none():
    assert fit_ood_reference(generate_embeddings(0, 50), []) is None
