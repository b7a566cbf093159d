#include "codecs/decoders.h"

namespace tenslet::cli {

const Codecs& codecs() {
  static constexpr Codecs table{decode_picture, open_sound};
  return table;
}

}  // namespace tenslet::cli
