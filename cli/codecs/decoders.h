#pragma once

#include "codecs/codecs.h"

// The entries of the table in codecs.h.

namespace tenslet::cli {

StoredPicture decode_picture(std::string_view bytes);
std::unique_ptr<SoundDecoder> open_sound(const std::string& path);

}  // namespace tenslet::cli
