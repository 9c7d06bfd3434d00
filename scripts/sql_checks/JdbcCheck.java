import java.math.BigDecimal;
import java.sql.*;
import java.util.*;

/** Prints what a JDBC client sees. Its argument is the server's port. */
public class JdbcCheck {
    public static void main(String[] arguments) throws SQLException {
        for (boolean onServer : new boolean[] {false, true}) {
            String url = "jdbc:mariadb://127.0.0.1:" + arguments[0] + "/shop?useServerPrepStmts=" + onServer;
            try (Connection connection = DriverManager.getConnection(url, "root", "")) {
                DatabaseMetaData metadata = connection.getMetaData();
                print(metadata.getTables("shop", null, "%", null), "TABLE_NAME", "TABLE_TYPE");
                print(metadata.getColumns("shop", null, "orders", "%"), "COLUMN_NAME", "TYPE_NAME");
                PreparedStatement select = connection.prepareStatement(
                    "SELECT * FROM orders WHERE id >= ? AND price = ? AND at = ? AND note = ?");
                select.setMaxRows(5);
                select.setLong(1, -1);
                select.setBigDecimal(2, new BigDecimal("9.5"));
                select.setTimestamp(3, Timestamp.valueOf("2025-01-02 03:04:05"));
                select.setCharacterStream(4, new java.io.StringReader("s\u00fcd"));
                print(select.executeQuery(), "id", "price", "note", "day", "at", "paid");
                boolean hasKeys = metadata.getPrimaryKeys("shop", null, "orders").next()
                    || metadata.getIndexInfo("shop", null, "orders", false, true).next()
                    || metadata.getImportedKeys("shop", null, "orders").next();
                System.out.println(hasKeys ? "keys" : "0 keys");
            }
        }
    }

    static void print(ResultSet rows, String... columns) throws SQLException {
        List<String> lines = new ArrayList<>();
        while (rows.next()) {
            StringJoiner line = new StringJoiner(" ");
            for (String column : columns) {
                line.add(String.valueOf(rows.getObject(column)));
            }
            lines.add(line.toString());
        }
        System.out.println(String.join(", ", lines));
    }
}
