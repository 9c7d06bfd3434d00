-- Wrote each warehouse-N beside this file, when N was the current format. Those never change.
--   lakecache-sql --set warehouse=warehouse-N -f warehouse.sql
CREATE DATABASE shop;
CREATE TABLE shop.orders (Id BIGINT NOT NULL, price DECIMAL(12, 2), note STRING DEFAULT 'it''s', city STRING)
PARTITION BY (city);
INSERT INTO shop.orders (id, price, city) VALUES (1, 9.50, 'süd/west'), (2, NULL, NULL);
CREATE TABLE `odd; name` AS
SELECT [1, 2] AS list, named_struct('A', true) AS nested, CAST('2025-01-02 03:04:05' AS DATETIME) AS seen;
CREATE TABLE empty (day DATE);
CREATE VIEW shop.totals (total) AS SELECT sum(price) FROM shop.orders;
