// What the compiled peers share: raw arrays in files, and a timer.

#include <chrono>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <vector>

template <class T> std::vector<T> read(const std::string& path) {
    std::vector<T> rows(std::filesystem::file_size(path) / sizeof(T));
    std::ifstream(path, std::ios::binary).read(reinterpret_cast<char*>(rows.data()), rows.size() * sizeof(T));
    return rows;
}

inline void write(const std::string& path, const std::vector<float>& values) {
    std::ofstream(path, std::ios::binary).write(reinterpret_cast<const char*>(values.data()), 4 * values.size());
}

template <class Work> double least_seconds(int repeats, Work work) {
    double least = 1e30;
    while (repeats--) {
        auto start = std::chrono::steady_clock::now();
        work();
        least = std::min(least, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    return least;
}
