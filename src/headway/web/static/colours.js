// Each user's colour.

const hues = new Map();

export function colourOf(user) {
  // The golden angle keeps each new hue far from all before it.
  if (!hues.has(user)) hues.set(user, (210 + hues.size * 137.5) % 360);
  return `hsl(${hues.get(user)} 60% 66%)`;
}
