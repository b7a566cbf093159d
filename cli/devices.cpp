#include "commands.h"
#include "output.h"
#include "tenslet/device.h"

namespace tenslet::cli {

void devices(const DevicesOptions& options) {
  std::vector<Row> rows{{"device", "name"}};
  std::vector<Json> entries;
  for (const Device device : tenslet::devices()) {
    const Row& row = rows.emplace_back(Row{to_string(device), device.name()});
    entries.push_back(Json::object({{"device", Json::string(row[0])}, {"name", Json::string(row[1])}}));
  }
  if (options.json) {
    print_line(Json::object({{"devices", Json::array(entries)}}).text);
  } else {
    print_table("<<", rows);
  }
}

}  // namespace tenslet::cli
