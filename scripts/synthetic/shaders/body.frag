// The character's own texture, optionally with other garments painted over it.
uniform sampler2D body_texture;
uniform vec4 garment_limits;
uniform vec4 region_colors[4];  // top, trousers, skin, shoes; alpha is the coverage
uniform vec4 patterns[2];  // of the top and the trousers: the noise frequency along each axis, and its threshold
uniform vec3 pattern_color;
uniform vec3 surface;  // strength of folds, strength of the original texture's detail, gloss
in vec3 rest_position, world_position, world_normal;
in vec2 texture_position;
out vec4 color;

void main() {
    vec4 texel = texture(body_texture, texture_position);
    if (texel.a < 0.4) discard;
    vec3 p = rest_position;
    bool is_head = p.z > garment_limits.w && abs(p.x) < 0.13;
    int region = p.z > garment_limits.z ? int(abs(p.x) > garment_limits.x) * 2
        : p.z > garment_limits.y ? 1 : p.z > 0.1 ? 2 : 3;
    vec4 paint = region_colors[region];
    vec3 normal = normalize(world_normal);
    if (region < 2 && !is_head) {
        float pattern = sample_noise(p * patterns[region].xyz).y - patterns[region].w;
        paint.rgb = mix(paint.rgb, pattern_color, smoothstep(0, 0.1, pattern));
        paint.rgb *= 1 + surface.y * (sqrt(texel.g) - 0.5);
        normal = normalize(normal + surface.x * sample_noise(p * (abs(p.x) > 0.25 ? vec3(35, 12, 12) : vec3(14, 14, 30))));
    }
    color = vec4(shade_surface(mix(texel.rgb, paint.rgb, is_head ? 0 : paint.a), world_position, normal, surface.z), 1);
}
