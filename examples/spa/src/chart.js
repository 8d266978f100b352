export const heading = "Spring tides";
