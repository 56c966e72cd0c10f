// A test for each case of the batch. The variable `id` pairs its result with the case.
const lines = require("fs").readFileSync(process.env.CASES, "utf8").trim().split("\n");
module.exports = lines.map((line) => ({ vars: JSON.parse(line) }));
