// Noise and lighting, shared by all programs. Positions are in world meters, with Z up.
uniform mat4 clip_from_world, shadow_from_world;
uniform vec3 camera_center, sun_direction, sun_color, fill_direction, fill_color, sky_color, ground_color;
uniform sampler2D noise_texture, shadow_map;

// Smooth noise from -1 to 1, with features of about one unit.
vec3 sample_noise(vec3 position) {
    return 2 * textureLod(noise_texture, (position.xz + vec2(0.83, 0.57) * position.y) / 64, 0).rgb - 1;
}

float compute_sun_visibility(vec3 position) {
    vec3 coordinates = 0.5 + 0.5 * (shadow_from_world * vec4(position, 1)).xyz;
    float visibility = 0;
    for (int index = 0; index < 4; index++) {
        vec2 offset = (vec2(index / 2, index % 2) - 0.5) * 0.007;
        visibility += step(min(coordinates.z, 0.99) - 0.004, textureLod(shadow_map, coordinates.xy + offset, 0).r);
    }
    return visibility / 4;
}

vec3 shade_surface(vec3 albedo, vec3 position, vec3 normal, float gloss) {
    float visibility = compute_sun_visibility(position + 0.015 * normal);
    vec3 light = mix(ground_color, sky_color, 0.5 + 0.5 * normal.z) * (0.8 + 0.2 * visibility)
        + fill_color * max(dot(normal, fill_direction), 0) + sun_color * visibility * max(dot(normal, sun_direction), 0);
    vec3 halfway = normalize(sun_direction + normalize(camera_center - position));
    return sqrt(albedo * albedo * light + gloss * visibility * sun_color * pow(max(dot(normal, halfway), 0), 12));
}
