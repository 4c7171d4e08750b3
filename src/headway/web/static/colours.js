// Each user's colour, on the server's page and in the report of a simulation.

// Steps of the golden angle keep each hue far from all before it.
const GOLDEN_ANGLE = 137.5;
const FIRST_HUE = 210;

let numbers = new Map();

// Give each user the colour of their number. Low numbers differ the most.
export function assignColours(numbersByUser) {
  numbers = new Map(Object.entries(numbersByUser));
}

// The colour of a user who has no number depends only on their name.
export function colourOf(user) {
  const number = numbers.get(user) ?? hashOf(user ?? "");
  return `hsl(${(FIRST_HUE + number * GOLDEN_ANGLE) % 360} 60% 66%)`;
}

function hashOf(name) {
  let hash = 0;
  for (const character of name) hash = (hash * 31 + character.codePointAt(0)) % 65521;
  return hash;
}
