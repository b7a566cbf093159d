#include <libexif/exif-data.h>
#include <stb_image.h>
#include <webp/demux.h>

#include <algorithm>
#include <limits>

#include "codecs/decoders.h"

namespace tenslet::cli {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view exif_prefix = "Exif\0\0"sv;
constexpr const char* unusual_bmp = "it is damaged, or a rare kind of BMP, such as a compressed one; save it as PNG";

const unsigned char* data_of(std::string_view bytes) { return reinterpret_cast<const unsigned char*>(bytes.data()); }

std::size_t big_endian(std::string_view bytes) {
  std::size_t value = 0;
  for (const char byte : bytes) value = value << 8U | static_cast<unsigned char>(byte);
  return value;
}

/// Reads the orientation tag from an EXIF block, with or without the "Exif" prefix that JPEG and some other writers
/// add.
int orientation_in(std::string_view block) {
  const std::string bytes = std::string(block.starts_with(exif_prefix) ? "" : exif_prefix).append(block);
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> exif(
      exif_data_new_from_data(data_of(bytes), static_cast<unsigned>(bytes.size())), exif_data_unref);
  // Look only in IFD 0, since IFD 1 describes the thumbnail.
  const ExifEntry* entry = exif ? exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (entry == nullptr || entry->size < exif_format_get_size(entry->format)) return 1;
  const ExifByteOrder order = exif_data_get_byte_order(exif.get());
  ExifLong value = 1;
  if (entry->format == EXIF_FORMAT_SHORT) value = exif_get_short(entry->data, order);
  if (entry->format == EXIF_FORMAT_LONG) value = exif_get_long(entry->data, order);
  return value >= 1 && value <= 8 ? static_cast<int>(value) : 1;
}

/// Finds the EXIF segment, since libexif's own search stops at a comment or a table. A JPEG segment is a marker, a
/// length and data.
int jpeg_orientation(std::string_view bytes) {
  constexpr char app1 = '\xE1';
  constexpr char start_of_scan = '\xDA';
  for (std::size_t start = 2; start + 4 <= bytes.size() && bytes[start + 1] != start_of_scan;) {
    if (bytes[start] != '\xFF' || bytes[start + 1] == '\xFF') {
      ++start;  // Padding.
      continue;
    }
    const std::size_t length = big_endian(bytes.substr(start + 2, 2));
    const std::string_view data = bytes.substr(start + 4, length - 2);
    if (bytes[start + 1] == app1 && data.starts_with(exif_prefix)) return orientation_in(data);
    start += 2 + length;
  }
  return 1;
}

/// Finds the eXIf chunk, which stb skips. A PNG chunk is a length, a name, data and a CRC.
int png_orientation(std::string_view bytes) {
  for (std::size_t start = 8; start + 12 <= bytes.size();) {
    const std::size_t length = big_endian(bytes.substr(start, 4));
    if (bytes.substr(start + 4, 4) == "eXIf") return orientation_in(bytes.substr(start + 8, length));
    start += 12 + length;
  }
  return 1;
}

/// Read callbacks that detect a truncated file, which stb would silently pad with zeros.
struct StbInput {
  std::string_view rest;
  bool has_run_out = false;

  static int read(void* self, char* destination, int count) {
    auto& input = *static_cast<StbInput*>(self);
    input.has_run_out = input.has_run_out || (count > 0 && input.rest.empty());
    const std::size_t copied = input.rest.copy(destination, static_cast<std::size_t>(count));
    input.rest.remove_prefix(copied);
    return static_cast<int>(copied);
  }

  static void skip(void* self, int count) {
    std::string_view& rest = static_cast<StbInput*>(self)->rest;
    rest.remove_prefix(std::min(static_cast<std::size_t>(count), rest.size()));
  }

  static int is_at_end(void* self) { return static_cast<StbInput*>(self)->rest.empty() ? 1 : 0; }
};

StoredPicture decode_with_stb(std::string_view bytes) {
  // stb misreads the palette that follows OS/2's header of 12 bytes.
  const bool is_bmp = bytes.starts_with("BM");
  if (is_bmp && bytes.size() > 24 && bytes[14] == 12 && bytes[24] <= 8) throw DecodeError(unusual_bmp);
  // Apple's CgBI variant of PNG is BGR, with premultiplied alpha.
  stbi_convert_iphone_png_to_rgb(1);
  stbi_set_unpremultiply_on_load(1);

  StoredPicture picture{.has_16_bits = stbi_is_16_bit_from_memory(data_of(bytes), static_cast<int>(bytes.size())) != 0};
  StbInput input{bytes};
  const stbi_io_callbacks callbacks{StbInput::read, StbInput::skip, StbInput::is_at_end};
  const auto load = [&](auto loader) -> void* {
    return loader(&callbacks, &input, &picture.width, &picture.height, &picture.channels, 0);
  };
  picture.pixels = {picture.has_16_bits ? load(stbi_load_16_from_callbacks) : load(stbi_load_from_callbacks),
                    stbi_image_free};
  if (input.has_run_out) throw DecodeError("it is cut off");
  if (!picture.pixels && is_bmp) throw DecodeError(unusual_bmp);
  if (!picture.pixels) throw DecodeError(stbi_failure_reason() != nullptr ? stbi_failure_reason() : "it is damaged");
  if (picture.width <= 0 || picture.height <= 0) throw DecodeError("it has no pixels");
  if (bytes.starts_with("\x89PNG")) picture.orientation = png_orientation(bytes);
  if (bytes.starts_with("\xFF\xD8")) picture.orientation = jpeg_orientation(bytes);
  return picture;
}

/// Uses the animation decoder, which reads a still picture as a single frame.
StoredPicture decode_webp(std::string_view bytes) {
  const WebPData data{data_of(bytes), bytes.size()};
  const std::shared_ptr<WebPAnimDecoder> decoder(WebPAnimDecoderNew(&data, nullptr), WebPAnimDecoderDelete);
  WebPAnimInfo canvas{};
  std::uint8_t* rgba = nullptr;
  int milliseconds = 0;
  if (!decoder || WebPAnimDecoderGetInfo(decoder.get(), &canvas) == 0 ||
      WebPAnimDecoderGetNext(decoder.get(), &rgba, &milliseconds) == 0)
    throw DecodeError("it is damaged or cut off");

  StoredPicture picture{.pixels = {decoder, rgba},
                        .height = static_cast<int>(canvas.canvas_height),
                        .width = static_cast<int>(canvas.canvas_width),
                        .channels = 4};
  WebPChunkIterator exif{};
  if (WebPDemuxGetChunk(WebPAnimDecoderGetDemuxer(decoder.get()), "EXIF", 1, &exif) != 0) {
    picture.orientation = orientation_in({reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size});
    WebPDemuxReleaseChunkIterator(&exif);
  }
  return picture;
}

}  // namespace

StoredPicture decode_picture(std::string_view bytes) {
  if (bytes.size() > std::numeric_limits<int>::max()) throw DecodeError("it is over 2 GiB");
  return bytes.starts_with("RIFF") ? decode_webp(bytes) : decode_with_stb(bytes);
}

}  // namespace tenslet::cli
