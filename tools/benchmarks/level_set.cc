// OpenVDB's side of the part shape-openvdb. Its Python module cannot sample many points at once.
// Usage: level_set FOLDER VOXEL. The folder has raw arrays: vertices and points as float32, faces as uint32.
// Writes grid.vdb and the distances at the points. Prints the seconds to make the file, and to sample it.

#include <openvdb/openvdb.h>
#include <openvdb/tools/Interpolation.h>
#include <openvdb/tools/MeshToVolume.h>
#include <tbb/parallel_for.h>

#include "peer.h"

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
    write("distances", distances);
    std::cout << making << " " << sampling << "\n";
}
