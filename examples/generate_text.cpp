// Continues a sequence of token ids with GPT-2, such as distilbert/distilgpt2. A cache holds the keys and values, so
// each new token costs one position.

#include <tenslet/tenslet.h>

#include "command_line.h"

namespace tl = tenslet;
namespace F = tenslet::nn::functional;

namespace {

class Gpt2 {
 public:
  /// Makes room for `length` tokens in all.
  Gpt2(const tl::TensorDict& weights, std::int64_t length) {
    const std::string prefix = "transformer.";
    for (const auto& [name, tensor] : weights)
      weights_[name.starts_with(prefix) ? name.substr(prefix.size()) : name] = tensor;
    while (weights_.contains("h." + std::to_string(caches_.size()) + ".ln_1.weight")) {
      caches_.push_back(tl::empty({2, weights_.at("wte.weight").size(1) / head_width, length, head_width}));
    }
  }

  /// Takes the next tokens, and gives the logits of the one after them.
  tl::Tensor operator()(const tl::Tensor& tokens) {
    const std::int64_t first = std::exchange(seen_, seen_ + tokens.size());
    tl::Tensor x = F::embedding(tokens, weights_.at("wte.weight")) +
                   F::embedding(tl::arange(first, seen_), weights_.at("wpe.weight"));
    for (std::size_t layer = 0; layer < caches_.size(); ++layer) {
      const std::string name = "h." + std::to_string(layer);
      x += project(name + ".attn.c_proj",
                   attend(project(name + ".attn.c_attn", norm(name + ".ln_1", x)), caches_[layer], first));
      x += project(name + ".mlp.c_proj",
                   tl::gelu(project(name + ".mlp.c_fc", norm(name + ".ln_2", x)), tl::GeluApproximation::tanh));
    }
    return F::linear(norm("ln_f", x(-1)), weights_.at("wte.weight"));
  }

 private:
  static constexpr std::int64_t head_width = 64;

  /// GPT-2 stores its matrices as [in, out].
  tl::Tensor project(const std::string& name, const tl::Tensor& x) const {
    return F::linear(x, weights_.at(name + ".weight").t(), weights_.at(name + ".bias"));
  }

  tl::Tensor norm(const std::string& name, const tl::Tensor& x) const {
    return F::layer_norm(x, {x.size(-1)}, weights_.at(name + ".weight"), weights_.at(name + ".bias"));
  }

  tl::Tensor attend(const tl::Tensor& packed, const tl::Tensor& cache, std::int64_t first) const {
    const tl::Tensor parts = packed.view({packed.size(0), 3, -1, head_width}).permute({1, 2, 0, 3});
    cache.slice(2, first, seen_).assign(parts.slice(0, 1));
    const tl::Tensor known = cache.slice(2, 0, seen_);
    const tl::Tensor heads = F::scaled_dot_product_attention(parts(0), known(0), known(1), std::nullopt,
                                                             {.is_causal = true, .causal_offset = first});
    return heads.transpose(0, 1).reshape({packed.size(0), -1});
  }

  tl::TensorDict weights_;
  /// For each layer, the keys and the values: [2, heads, length, head_width].
  tl::TensorList caches_;
  std::int64_t seen_ = 0;
};

}  // namespace

int main(int count, char** arguments) {
  std::string weights;
  std::string output;
  std::vector<std::int64_t> prompt;
  int steps = 20;
  CLI::App command("Prints the likeliest continuation of a sequence of GPT-2 token ids.", "generate_text");
  command.add_option("weights", weights, "The model.safetensors of a GPT-2")->required();
  command.add_option("tokens", prompt, "The ids to start from")->required();
  command.add_option("--count", steps, "How many tokens to add")->check(CLI::PositiveNumber)->capture_default_str();
  command.add_option("--save", output, "A .npy file for the logits of each step");
  return run_command(command, count, arguments, [&] {
    Gpt2 model(tl::load(weights), std::ssize(prompt) + steps);
    tl::TensorList logits;
    for (tl::Tensor tokens = tl::tensor(prompt); std::ssize(logits) < steps;) {
      tokens = tl::argmax(logits.emplace_back(model(tokens))).unsqueeze(0);
      std::printf("%d%c", tokens.item<int>(), std::ssize(logits) < steps ? ' ' : '\n');
      std::fflush(stdout);
    }
    if (!output.empty()) tl::save(output, tl::stack(logits));
  });
}
