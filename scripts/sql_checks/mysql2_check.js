// Prints the rows that mysql2 gets, first as text and then from a prepared statement. Its argument is the port.
const mysql = require("mysql2/promise");

async function main() {
  const options = { host: "127.0.0.1", port: process.argv[2], user: "root", database: "shop", dateStrings: true };
  const connection = await mysql.createConnection(options);
  const sql = "SELECT * FROM orders WHERE id = ? AND price > ? AND paid = ? AND at < ? LIMIT ?";
  const values = [1, 9.25, true, new Date(2026, 0, 1), 10];
  for (const [rows] of [await connection.query(sql, values), await connection.execute(sql, values)]) {
    console.log(JSON.stringify(rows));
  }
  await connection.end();
}

main();
