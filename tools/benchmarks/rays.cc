// Embree's side of the part shape-rays.
// Usage: rays FOLDER. The folder has raw arrays: vertices and points (origin, direction) as float32, faces as uint32.
// Writes the distances to the first hits. Prints the seconds to build the tree, and to cast the rays.

#include <embree3/rtcore.h>
#include <tbb/parallel_for.h>

#include <array>
#include <cmath>

#include "peer.h"

int main(int, char** arguments) {
    std::filesystem::current_path(arguments[1]);
    auto vertices = read<float>("vertices");
    auto faces = read<unsigned>("faces");
    auto rays = read<std::array<float, 6>>("points");
    size_t count = vertices.size() / 3;
    vertices.push_back(0);  // Embree reads 16 bytes of the last vertex.
    RTCDevice device = rtcNewDevice(nullptr);
    RTCScene scene;
    double making = least_seconds(2, [&] {
        RTCGeometry mesh = rtcNewGeometry(device, RTC_GEOMETRY_TYPE_TRIANGLE);
        rtcSetSharedGeometryBuffer(mesh, RTC_BUFFER_TYPE_VERTEX, 0, RTC_FORMAT_FLOAT3, vertices.data(), 0, 12, count);
        rtcSetSharedGeometryBuffer(mesh, RTC_BUFFER_TYPE_INDEX, 0, RTC_FORMAT_UINT3, faces.data(), 0, 12, faces.size() / 3);
        rtcCommitGeometry(mesh);
        scene = rtcNewScene(device);
        rtcSetSceneBuildQuality(scene, RTC_BUILD_QUALITY_HIGH);
        rtcAttachGeometry(scene, mesh);
        rtcCommitScene(scene);
    });
    std::vector<float> distances(rays.size());
    double casting = least_seconds(5, [&] {
        tbb::parallel_for(tbb::blocked_range<size_t>(0, rays.size(), 4096), [&](const auto& range) {
            RTCIntersectContext context;
            rtcInitIntersectContext(&context);
            for (size_t n = range.begin(); n < range.end(); ++n) {
                auto [x, y, z, u, v, w] = rays[n];
                RTCRayHit both = {{x, y, z, 0, u, v, w, 0, INFINITY, ~0u, 0, 0}, {}};
                rtcIntersect1(scene, &context, &both);
                distances[n] = both.ray.tfar;
            }
        });
    });
    write("distances", distances);
    std::cout << making << " " << casting << "\n";
}
