#include "media/media_format.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>

#include "tenslet/error.h"

namespace tenslet::cli {
namespace {

using namespace std::string_view_literals;
using enum MediaFormat::Kind;

constexpr std::size_t sniffed_bytes = 512;

struct Signature {
  /// A question mark stands for any byte.
  std::string_view pattern;
  MediaFormat format;
};

/// The first match wins.
constexpr auto signatures = std::to_array<Signature>({
    {"\x89PNG", {picture, "a PNG picture", true}},
    {"\xFF\xD8\xFF", {picture, "a JPEG picture", true}},
    {"RIFF????WEBP", {picture, "a WebP picture", true}},
    {"BM?????????????\0\0\0"sv, {picture, "a BMP picture", true}},
    {"GIF8", {picture, "a GIF picture", true}},
    {"????ftyphe", {picture, "a HEIC picture"}},
    {"????ftypavi", {picture, "an AVIF picture"}},
    {"????ftypm?f?????????avi", {picture, "an AVIF picture"}},
    {"????ftypm?f?????avi", {picture, "an AVIF picture"}},
    {"????ftypm?f", {picture, "a HEIF (HEIC) picture"}},
    {"????ftypcrx", {picture, "a camera's raw picture"}},
    {"II*\0"sv, {picture, "a TIFF picture"}},
    {"MM\0*"sv, {picture, "a TIFF picture"}},
    {"II+\0"sv, {picture, "a TIFF picture"}},
    {"MM\0+"sv, {picture, "a TIFF picture"}},
    {"\xFF\x0A", {picture, "a JPEG XL picture"}},
    {"\0\0\0\x0CJXL "sv, {picture, "a JPEG XL picture"}},
    {"\0\0\0\x0CjP  "sv, {picture, "a JPEG 2000 picture"}},
    {"\xFF\x4F\xFF\x51", {picture, "a JPEG 2000 picture"}},
    {"8BPS", {picture, "a Photoshop picture"}},
    {"\0\0\1\0?\0"sv, {picture, "an ICO picture"}},
    {"v/1\1", {picture, "an OpenEXR picture"}},
    {"#?RADIANCE", {picture, "a Radiance HDR picture"}},
    {"qoif", {picture, "a QOI picture"}},
    {"%PDF", {document, "a PDF document"}},
    {"RIF?????WAVE", {sound, "a WAV file", true}},
    {"RF64????WAVE", {sound, "a WAV file", true}},
    {"riff.\x91", {sound, "a Wave64 file", true}},
    {"FORM????AIF", {sound, "an AIFF file", true}},
    {"fLaC", {sound, "a FLAC file", true}},
    {"OggS", {sound, "an Ogg file", true}},
    {"caff", {sound, "a CAF file", true}},
    {".snd", {sound, "an AU file", true}},
    {"NIST_1A", {sound, "a NIST SPHERE file", true}},
    {"ID3", {sound, "an MP3 file", true}},
    {"\xFF\xFB", {sound, "an MP3 file", true}},
    {"\xFF\xFA", {sound, "an MP3 file", true}},
    {"\xFF\xF3", {sound, "an MP3 file", true}},
    {"\xFF\xF2", {sound, "an MP3 file", true}},
    {"\xFF\xE3", {sound, "an MP3 file", true}},
    {"\xFF\xE2", {sound, "an MP3 file", true}},
    {"\xFF\xF1", {sound, "an AAC file"}},
    {"\xFF\xF9", {sound, "an AAC file"}},
    {"????ftypM4A", {sound, "an M4A file"}},
    {"????ftyp", {sound, "an MP4 or QuickTime file"}},
    {"\x1A\x45\xDF\xA3", {sound, "a WebM or Matroska file"}},
    {"RIFF????AVI ", {sound, "an AVI file"}},
    {"\x30\x26\xB2\x75", {sound, "a WMA or WMV file"}},
    {"#!AMR", {sound, "an AMR file"}},
});

bool matches(std::string_view bytes, std::string_view pattern) {
  return std::ranges::equal(pattern, bytes.substr(0, pattern.size()),
                            [](char wanted, char byte) { return wanted == '?' || wanted == byte; });
}

}  // namespace

std::optional<MediaFormat> media_format(std::string_view bytes) {
  // A safetensors file starts with a length, which could look like any signature.
  if (matches(bytes, "????\0\0\0\0{"sv)) return std::nullopt;
  for (const auto& [pattern, format] : signatures) {
    if (matches(bytes, pattern)) return format;
  }
  const std::string_view start = bytes.substr(0, sniffed_bytes);
  if ((matches(start, "P?\n") || matches(start, "P? ") || matches(start, "P?\r")) && start[1] >= '1' && start[1] <= '7')
    return MediaFormat{picture, "a Netpbm (PBM, PGM or PPM) picture"};
  if (start.starts_with('<') && start.find("<svg") != std::string_view::npos)
    return MediaFormat{picture, "an SVG picture"};
  if (start.size() >= 132 && start.substr(128, 4) == "DICM") return MediaFormat{picture, "a DICOM picture"};
  return std::nullopt;
}

std::optional<MediaFormat> media_format_of_file(const std::string& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return std::nullopt;
  std::array<char, sniffed_bytes> start{};
  std::ifstream file(path, std::ios::binary);
  file.read(start.data(), start.size());
  return media_format({start.data(), static_cast<std::size_t>(file.gcount())});
}

void expect_readable(const std::string& path, const MediaFormat& format, MediaFormat::Kind kind) {
  if (format.is_readable && format.kind == kind) return;
  const std::string expected = kind == sound ? "sound as WAV, FLAC, Ogg, MP3 or AIFF"  //
                                             : "a picture as PNG, JPEG, WebP, BMP or GIF";
  throw FormatError(path + ": expected " + expected + ", but it is " + std::string(format.description));
}

}  // namespace tenslet::cli
