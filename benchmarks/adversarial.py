"""GANITE (Yoon, Jordon and van der Schaar 2018): the networks of the `ganite` package, trained as published.

The package's training loop omits the output layers, and has the generator minimize the discriminator's loss.
"""

import torch
from ganite.ganite import CounterfactualDiscriminator, CounterfactualGenerator, InferenceNets
from torch.nn.functional import binary_cross_entropy, mse_loss

HIDDEN_WIDTH = 30
BATCH_SIZE = 256
STEP_COUNT = 1500
ADVERSARIAL_WEIGHT = 1.0


def estimate_mean_effect(x, is_treated, y, population_x, seed):
    """Train on standardized arrays, and average the predicted effects over the rows of `population_x`."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    features = torch.tensor(x, dtype=torch.float32)
    treatment = torch.tensor(is_treated, dtype=torch.float32)[:, None]
    outcome = torch.tensor(y, dtype=torch.float32)[:, None]
    column_count = features.shape[1]
    generator = CounterfactualGenerator(column_count, 2, HIDDEN_WIDTH, 0, False)
    discriminator = CounterfactualDiscriminator(column_count, [0, 1], HIDDEN_WIDTH, 1, False)
    predictor = InferenceNets(column_count, 2, HIDDEN_WIDTH, 0, False)
    update_generator = _build_update_step(generator)
    update_discriminator = _build_update_step(discriminator)
    update_predictor = _build_update_step(predictor)

    def sample_batches():
        for rows in torch.randint(len(features), (STEP_COUNT, BATCH_SIZE)):
            yield features[rows], treatment[rows], outcome[rows]

    for x_batch, t_batch, y_batch in sample_batches():
        generated = generator(x_batch, t_batch, y_batch)
        probabilities = discriminator(x_batch, t_batch, y_batch, generated.detach())
        update_discriminator(binary_cross_entropy(probabilities, t_batch))
        adversarial_loss = binary_cross_entropy(discriminator(x_batch, t_batch, y_batch, generated), t_batch)
        factual_loss = mse_loss(generated.gather(1, t_batch.long()), y_batch)
        update_generator(factual_loss - ADVERSARIAL_WEIGHT * adversarial_loss)
    for x_batch, t_batch, y_batch in sample_batches():
        potential_outcomes = generator(x_batch, t_batch, y_batch).detach().scatter(1, t_batch.long(), y_batch)
        update_predictor(mse_loss(predictor(x_batch), potential_outcomes))
    return float(predictor(torch.tensor(population_x, dtype=torch.float32)).detach().diff().mean())


def _build_update_step(network):
    layers = torch.nn.ModuleList([network, *getattr(network, "outs", [])])
    optimizer = torch.optim.Adam(layers.parameters(), fused=True)

    def update_parameters(loss):
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return update_parameters
