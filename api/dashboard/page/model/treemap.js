// Cuts a rectangle into tiles of given areas that are as square as it can make them.

/** @typedef {{ x: number, y: number, width: number, height: number }} Rectangle */

/**
 * @param {number[]} weights Positive, and the largest first.
 * @param {Rectangle} whole
 * @returns {Rectangle[]} One for each weight.
 */
export function treemap(weights, whole) {
  const scale = (whole.width * whole.height) / sum(weights);
  const areas = weights.map((weight) => weight * scale);
  const rest = { ...whole };
  const tiles = [];
  while (areas.length) {
    const isColumn = rest.width >= rest.height;
    const side = isColumn ? rest.height : rest.width;
    const strip = areas.splice(0, 1);
    while (areas.length && skew([...strip, areas[0]], side) <= skew(strip, side))
      strip.push(...areas.splice(0, 1));

    const thickness = sum(strip) / side;
    let offset = 0;
    for (const area of strip) {
      const length = area / thickness;
      tiles.push(
        isColumn
          ? { x: rest.x, y: rest.y + offset, width: thickness, height: length }
          : { x: rest.x + offset, y: rest.y, width: length, height: thickness },
      );
      offset += length;
    }
    rest[isColumn ? "x" : "y"] += thickness;
    rest[isColumn ? "width" : "height"] -= thickness;
  }
  return tiles;
}

/** The worst ratio of sides in a strip along `side`. @param {number[]} strip @param {number} side */
function skew(strip, side) {
  const square = (sum(strip) / side) ** 2;
  return Math.max(strip[0] / square, square / strip[strip.length - 1]);
}

/** @param {number[]} numbers */
export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
