// OpenVDB's side of the part shape-openvdb. Its Python module cannot sample many points at once.
// Usage: level_set FOLDER VOXEL. The folder has raw arrays: vertices and points as float32, faces as uint32.
// Writes grid.vdb and the distances at the points. Prints the seconds to make the file, and to sample it.

#include <openvdb/openvdb.h>
#include <openvdb/tools/Interpolation.h>
#include <openvdb/tools/MeshToVolume.h>
#include <tbb/parallel_for.h>

#include <chrono>
#include <filesystem>
#include <fstream>
#include <iostream>

template <class T> std::vector<T> read(const std::string& path) {
    std::vector<T> rows(std::filesystem::file_size(path) / sizeof(T));
    std::ifstream(path, std::ios::binary).read(reinterpret_cast<char*>(rows.data()), rows.size() * sizeof(T));
    return rows;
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

int main(int, char** arguments) {
    using namespace openvdb;
    initialize();
    std::filesystem::current_path(arguments[1]);
    auto vertices = read<Vec3s>("vertices"), points = read<Vec3s>("points");
    auto faces = read<Vec3I>("faces");
    auto transform = math::Transform::createLinearTransform(std::stod(arguments[2]));
    double making = least_seconds(2, [&] {
        auto grid = tools::meshToLevelSet<FloatGrid>(*transform, vertices, faces);
        grid->setSaveFloatAsHalf(true);
        io::File("grid.vdb").write({grid});
    });

    io::File file("grid.vdb");
    file.open();
    auto grid = gridPtrCast<FloatGrid>(file.getGrids()->front());
    std::vector<float> distances(points.size());
    double sampling = least_seconds(5, [&] {
        tbb::parallel_for(tbb::blocked_range<size_t>(0, points.size(), 4096), [&](const auto& range) {
            auto accessor = grid->getConstUnsafeAccessor();
            for (size_t n = range.begin(); n < range.end(); ++n)
                distances[n] = tools::BoxSampler::sample(accessor, transform->worldToIndex(points[n]));
        });
    });
    std::ofstream("distances", std::ios::binary).write(reinterpret_cast<char*>(distances.data()), 4 * distances.size());
    std::cout << making << " " << sampling << "\n";
}
