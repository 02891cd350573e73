uniform sampler2D panorama;
uniform vec4 set_texture;  // noise frequency, noise strength, panorama azimuth in turns, panorama zoom
in vec3 world_position, world_normal;
in vec4 surface_albedo;
out vec4 color;

void main() {
    vec3 ray = normalize(world_position - camera_center);
    vec2 direction = vec2(atan(ray.y, ray.x) / 6.2832 + set_texture.z, -asin(ray.z) / 3.1416) * set_texture.w;
    vec3 albedo = surface_albedo.rgb * (1 + set_texture.y * sample_noise(set_texture.x * world_position).x);
    vec3 shaded = shade_surface(albedo, world_position, normalize(world_normal), 0);
    color = vec4(mix(shaded, textureLod(panorama, direction + vec2(0, 0.5), 0).rgb, surface_albedo.a), 1);
}
