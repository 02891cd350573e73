// Linear blend skinning. Garments are regions of the rest pose, and are displaced along the normals.
uniform mat4 bones[22];
uniform vec4 garment_limits;  // sleeve end along X; hem, waist and collar heights
uniform vec4 inflation;  // meters: top, trousers, abdomen, hair
in vec3 position, normal;
in vec2 uv;
in vec4 bone_indices, bone_weights;
out vec3 rest_position, world_position, world_normal;
out vec2 texture_position;

void main() {
    float top = step(garment_limits.z, position.z) * step(abs(position.x), garment_limits.x)
        * max(step(position.z, garment_limits.w), step(0.12, abs(position.x)));
    float trousers = step(garment_limits.y, position.z) * step(position.z, garment_limits.z);
    vec3 from_abdomen = (position - vec3(0, -0.08, garment_limits.w - 0.42)) / 0.2;
    float hair = smoothstep(0.17, 0.25, position.z - garment_limits.w + 1.5 * position.y) * step(abs(position.x), 0.15);
    float displacement = (top * inflation.x + trousers * inflation.y) * (1 + 0.6 * sample_noise(9 * position).x)
        + inflation.z * exp(-dot(from_abdomen, from_abdomen)) + inflation.w * hair;
    mat4 skinning = mat4(0);
    for (int index = 0; index < 4; index++) skinning += bone_weights[index] * bones[int(bone_indices[index])];
    rest_position = position;
    world_position = (skinning * vec4(position + displacement * normal, 1)).xyz;
    world_normal = mat3(skinning) * normal;
    texture_position = uv;
    gl_Position = clip_from_world * vec4(world_position, 1);
}
