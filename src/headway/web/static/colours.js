// Each user's colour, on the server's page and in the report of a simulation.

// Steps of the golden angle keep each hue far from all before it.
const GOLDEN_ANGLE = 137.5;
const FIRST_HUE = 210;

let places = new Map();

// Give colours to these users in order. A user's colour depends only on their place in the list.
export function assignColours(users) {
  places = new Map(users.map((user, place) => [user, place]));
}

// The colour of a user who is not in the list depends only on their name.
export function colourOf(user) {
  const place = places.get(user) ?? hashOf(user ?? "");
  return `hsl(${(FIRST_HUE + place * GOLDEN_ANGLE) % 360} 60% 66%)`;
}

function hashOf(name) {
  let hash = 0;
  for (const character of name) hash = (hash * 31 + character.codePointAt(0)) % 65521;
  return hash;
}
