// The set: a backdrop, a floor and boxes. The alpha of `albedo` is the fraction that shows the panorama instead.
in vec3 position, normal;
in vec4 albedo;
out vec3 world_position, world_normal;
out vec4 surface_albedo;

void main() {
    world_position = position;
    world_normal = normal;
    surface_albedo = albedo;
    gl_Position = clip_from_world * vec4(position, 1);
}
