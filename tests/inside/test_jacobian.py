import pytest
import torch

from affectscope.activations.model import LanguageModel
from affectscope.lens import fitting, matrices
from affectscope.lens.axes import axis_directions, load_axes
from affectscope.lens.jacobian import SKIPPED, fitting_windows, pull_back
from affectscope.lens.matrices import fit_matrices


@pytest.mark.parametrize("name", ["llama", "gemma2", "gpt2"])
def test_the_estimator_agrees_with_autograds_exact_jacobian(make_decoder, tokenizer, name):
    decoder = make_decoder(name)
    model, window = LanguageModel(decoder, tokenizer), list(range(2 * SKIPPED + 2))
    blocks, seen = model.parts.blocks, []

    def final_state(state):
        with (
            blocks[1].register_forward_hook(lambda *_: state[None]),
            blocks[3].register_forward_hook(lambda _, __, output: seen.append(output)),
        ):
            decoder(torch.tensor([window]), use_cache=False)
        return seen[-1][0]

    # [target position, output, source position, input]
    exact = torch.autograd.functional.jacobian(final_state, model.states([window], [1])[1][0])
    expected = exact[SKIPPED:-1, :, SKIPPED:-1].sum(0).mean(1)
    estimate = pull_back(model, [window], [1], torch.eye(16))[0]
    torch.testing.assert_close(estimate, expected, atol=1e-4, rtol=1e-4)
    assert all(parameter.grad is None for parameter in decoder.parameters())


def test_the_axis_only_fit_is_the_full_one_along_the_axes(any_decoder, tokenizer, tmp_path):
    model = LanguageModel(any_decoder, tokenizer)
    windows = fitting_windows(model, fitting.plain_text(), 3)
    directions = axis_directions(model, load_axes())
    full = fit_matrices(model, [1, 3], windows, tmp_path / "checkpoint").by_layer
    with torch.inference_mode():  # as a caller may well have it
        vectors = fitting.axis_vectors(model, directions, [1, 3], windows, batch_size=1)
    torch.testing.assert_close(vectors[1], directions @ full[1], atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(full[3], torch.eye(16))


def test_a_full_fit_resumes_where_it_was_cut_off(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(matrices, "_ROWS_A_STEP", 4)
    windows, passes = fitting_windows(tiny, fitting.plain_text(), 4), []

    def interrupt(done, total):
        if done == 22:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit_matrices(tiny, [1], windows, tmp_path / "a", on_pass=interrupt)
    resumed = fit_matrices(
        tiny, [1], windows, tmp_path / "a", on_pass=lambda n, _: passes.append(n)
    )
    assert passes == list(range(21, 33))
    assert torch.equal(
        resumed.by_layer[1], fit_matrices(tiny, [1], windows, tmp_path / "b").by_layer[1]
    )
