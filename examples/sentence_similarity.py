"""Ranks sentences by how close their meaning is to a query's, with all-MiniLM-L6-v2 and tokenizers 1.0."""

import argparse
from pathlib import Path

from tokenizers import CompiledTokenizer, Padding, Tokenizer, Truncation

import tenslet as tl


def embed(model: tl.Model, tokenizer: CompiledTokenizer, sentences: list[str]) -> tl.Tensor:
    """A unit vector for each sentence: the mean of its tokens' states."""
    encodings = tokenizer.encode_batch(sentences)
    tokens = tl.asarray([encoding.ids for encoding in encodings])
    mask = tl.asarray([encoding.attention_mask for encoding in encodings])
    outputs = model.run({"input_ids": tokens, "attention_mask": mask, "token_type_ids": tl.zeros_like(tokens)})
    sums = tl.sum(outputs["last_hidden_state"] * mask[..., None], axis=1)
    return sums / tl.linalg.vector_norm(sums, axis=1, keepdims=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="minilm.onnx, or minilm_quantized.onnx")
    parser.add_argument("tokenizer", type=Path, help="minilm_tokenizer.json")
    parser.add_argument("query")
    parser.add_argument("sentences", nargs="+")
    arguments = parser.parse_args()

    tokenizer = Tokenizer.from_file(str(arguments.tokenizer))
    tokenizer.padding, tokenizer.truncation = Padding(), Truncation(256)
    vectors = embed(tl.Model.load(arguments.model), tokenizer.compile(), [arguments.query, *arguments.sentences])
    cosines = (vectors[1:] @ vectors[0]).tolist()
    for cosine, sentence in sorted(zip(cosines, arguments.sentences, strict=True), reverse=True):
        print(f"{cosine:6.3f}  {sentence}")


if __name__ == "__main__":
    main()
