-- The definitions of this warehouse. lakecache-sql reads them when it starts.
-- Format: 1
CREATE DATABASE `shop`;
CREATE TABLE `shop`.`orders` (Id BIGINT NOT NULL, price DECIMAL(12, 2), note STRING DEFAULT 'it''s', city STRING) PARTITION BY (`city`) LOCATION 'shop/orders-ef5e3e3a/';
CREATE TABLE `default`.`odd; name` (`list` ARRAY<BIGINT>, `nested` ARROW('Struct("A": Boolean)'), `seen` DATETIME) LOCATION 'default/odd__name-2c6eb063/';
CREATE TABLE `default`.`empty` (day DATE) LOCATION 'default/empty-b0648b93/';
CREATE VIEW `shop`.`totals` (total) AS SELECT sum(price) FROM shop.orders;
