// The command line of train_resnet.
#pragma once

#include <charconv>
#include <cstdlib>
#include <iostream>
#include <map>
#include <string>

struct Settings {
  std::string data;
  std::string train = "ILSVRC2012_img_train";  // an archive is unpacked into a folder of its name
  std::string val = "ILSVRC2012_img_val";
  std::string labels = "LOC_val_solution.csv";
  int epochs = 1;
  int batch_size = 64;  // per rank
  int size = 64;        // of the crops, in pixels
  int width = 32;       // channels of the first stage
  int workers = 2;      // threads that decode images
  int threads = 1;      // threads that compute
};

[[noreturn]] inline void refuse(const std::string& problem) {
  std::cerr << "train_resnet: " + problem +
                   "\nusage: train_resnet --data SOURCE [--train FOLDER] [--val FOLDER] [--labels FILE] [--epochs N]\n"
                   "       [--batch-size N] [--size PIXELS] [--width CHANNELS] [--workers N] [--threads N]\n";
  std::exit(2);
}

inline Settings parse_settings(int argc, char** argv) {
  Settings s;
  const std::map<std::string, std::string*> texts{
      {"--data", &s.data}, {"--train", &s.train}, {"--val", &s.val}, {"--labels", &s.labels}};
  const std::map<std::string, int*> numbers{{"--epochs", &s.epochs},   {"--batch-size", &s.batch_size},
                                            {"--size", &s.size},       {"--width", &s.width},
                                            {"--workers", &s.workers}, {"--threads", &s.threads}};
  for (int i = 1; i < argc; i += 2) {
    const std::string flag = argv[i];
    if (!texts.contains(flag) && !numbers.contains(flag)) refuse("unknown option " + flag);
    if (i + 1 == argc) refuse(flag + " needs a value");
    const std::string_view value = argv[i + 1];
    if (texts.contains(flag)) {
      *texts.at(flag) = value;
      continue;
    }
    int& number = *numbers.at(flag);
    const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), number);
    if (error != std::errc() || end != value.data() + value.size() || number < 1)
      refuse(flag + " needs a number above 0");
  }
  if (s.data.empty()) refuse("--data is missing");
  return s;
}
