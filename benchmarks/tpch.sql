-- The 22 questions of TPC-H as views, for `python -m benchmarks.tpch`. Both the engine and DuckDB run this text.
--
-- A span of months or years is written as the date at which it ends, since an Interval has no such unit.
-- The parameters are chosen to give rows at scale 0.001. No sort has a tie-breaker added.

-- What has been billed, shipped and returned, up to 90 days before the last shipment.
CREATE MATERIALIZED VIEW q1 AS
SELECT l_returnflag, l_linestatus, SUM(l_quantity) AS quantity, SUM(l_extendedprice) AS listed,
       SUM(l_extendedprice * (1 - l_discount)) AS discounted,
       SUM(l_extendedprice * (1 - l_discount) * (1 + l_tax)) AS taxed,
       AVG(l_quantity) AS mean_quantity, AVG(l_extendedprice) AS mean_price, AVG(l_discount) AS mean_discount,
       COUNT(*) AS lines
FROM lineitem
WHERE l_shipdate <= DATE '1998-12-01' - INTERVAL '90' DAY
GROUP BY l_returnflag, l_linestatus
ORDER BY l_returnflag, l_linestatus;

-- Who in a region sells each part of some size and metal most cheaply.
CREATE MATERIALIZED VIEW q2 AS
SELECT s.s_acctbal, s.s_name, n.n_name, p.p_partkey, p.p_mfgr, s.s_address, s.s_phone, s.s_comment
FROM part p, supplier s, partsupp offer, nation n, region r
WHERE offer.ps_partkey = p.p_partkey AND offer.ps_suppkey = s.s_suppkey
  AND n.n_nationkey = s.s_nationkey AND r.r_regionkey = n.n_regionkey
  AND r.r_name = 'AMERICA' AND p.p_size = 25 AND p.p_type LIKE '%TIN'
  AND offer.ps_supplycost = (
    SELECT MIN(rival.ps_supplycost)
    FROM partsupp rival, supplier rs, nation rn, region rr
    WHERE rival.ps_partkey = p.p_partkey AND rival.ps_suppkey = rs.s_suppkey
      AND rn.n_nationkey = rs.s_nationkey AND rr.r_regionkey = rn.n_regionkey AND rr.r_name = 'AMERICA')
ORDER BY s.s_acctbal DESC, n.n_name, s.s_name, p.p_partkey
LIMIT 100;

-- The ten orders of a market segment that had the most left to ship on some day.
CREATE MATERIALIZED VIEW q3 AS
SELECT l_orderkey, SUM(l_extendedprice * (1 - l_discount)) AS unshipped, o_orderdate, o_shippriority
FROM customer, orders, lineitem
WHERE o_custkey = c_custkey AND l_orderkey = o_orderkey
  AND c_mktsegment = 'AUTOMOBILE' AND o_orderdate < DATE '1995-03-20' AND l_shipdate > DATE '1995-03-20'
GROUP BY l_orderkey, o_orderdate, o_shippriority
ORDER BY unshipped DESC, o_orderdate
LIMIT 10;

-- A quarter's orders with a late line, by priority.
CREATE MATERIALIZED VIEW q4 AS
SELECT o_orderpriority, COUNT(*) AS late_orders
FROM orders
WHERE o_orderdate >= DATE '1993-07-01' AND o_orderdate < DATE '1993-10-01'
  AND EXISTS (SELECT * FROM lineitem WHERE l_orderkey = o_orderkey AND l_receiptdate > l_commitdate)
GROUP BY o_orderpriority
ORDER BY o_orderpriority;

-- A year's sales within each nation of a region.
CREATE MATERIALIZED VIEW q5 AS
SELECT n_name, SUM(l_extendedprice * (1 - l_discount)) AS sales
FROM customer, orders, lineitem, supplier, nation, region
WHERE o_custkey = c_custkey AND l_orderkey = o_orderkey AND s_suppkey = l_suppkey
  AND s_nationkey = c_nationkey AND n_nationkey = s_nationkey AND r_regionkey = n_regionkey
  AND r_name = 'AMERICA' AND o_orderdate >= DATE '1994-01-01' AND o_orderdate < DATE '1995-01-01'
GROUP BY n_name
ORDER BY sales DESC;

-- What a year's discounts of 6%, give or take 1%, on small quantities have cost.
CREATE MATERIALIZED VIEW q6 AS
SELECT SUM(l_extendedprice * l_discount) AS forgone
FROM lineitem
WHERE l_quantity < 24 AND l_discount BETWEEN 0.06 - 0.01 AND 0.06 + 0.01
  AND l_shipdate >= DATE '1994-01-01' AND l_shipdate < DATE '1995-01-01';

-- Trade between two nations, each way, in 1995 and 1996.
CREATE MATERIALIZED VIEW q7 AS
SELECT exporter, importer, ship_year, SUM(amount) AS sales
FROM (
  SELECT origin.n_name AS exporter, target.n_name AS importer, EXTRACT(YEAR FROM l_shipdate) AS ship_year,
         l_extendedprice * (1 - l_discount) AS amount
  FROM supplier, lineitem, orders, customer, nation origin, nation target
  WHERE l_suppkey = s_suppkey AND o_orderkey = l_orderkey AND c_custkey = o_custkey
    AND origin.n_nationkey = s_nationkey AND target.n_nationkey = c_nationkey
    AND ((origin.n_name = 'PERU' AND target.n_name = 'IRAN') OR (origin.n_name = 'IRAN' AND target.n_name = 'PERU'))
    AND l_shipdate BETWEEN DATE '1995-01-01' AND DATE '1996-12-31'
) AS trade
GROUP BY exporter, importer, ship_year
ORDER BY exporter, importer, ship_year;

-- A nation's share of what its region bought of one type of part, in 1995 and 1996.
CREATE MATERIALIZED VIEW q8 AS
SELECT order_year, SUM(CASE WHEN exporter = 'PERU' THEN amount ELSE 0 END) / SUM(amount) AS market_share
FROM (
  SELECT EXTRACT(YEAR FROM o_orderdate) AS order_year, l_extendedprice * (1 - l_discount) AS amount,
         origin.n_name AS exporter
  FROM part, supplier, lineitem, orders, customer, nation target, nation origin, region
  WHERE l_partkey = p_partkey AND l_suppkey = s_suppkey AND o_orderkey = l_orderkey AND c_custkey = o_custkey
    AND target.n_nationkey = c_nationkey AND r_regionkey = target.n_regionkey AND origin.n_nationkey = s_nationkey
    AND r_name = 'AMERICA' AND p_type = 'STANDARD POLISHED TIN'
    AND o_orderdate BETWEEN DATE '1995-01-01' AND DATE '1996-12-31'
) AS market
GROUP BY order_year
ORDER BY order_year;

-- The profit on parts of one colour, by the supplier's nation and the year.
CREATE MATERIALIZED VIEW q9 AS
SELECT exporter, order_year, SUM(margin) AS profit
FROM (
  SELECT n_name AS exporter, EXTRACT(YEAR FROM o_orderdate) AS order_year,
         l_extendedprice * (1 - l_discount) - ps_supplycost * l_quantity AS margin
  FROM part, supplier, lineitem, partsupp, orders, nation
  WHERE l_partkey = p_partkey AND l_suppkey = s_suppkey AND ps_partkey = l_partkey AND ps_suppkey = l_suppkey
    AND o_orderkey = l_orderkey AND n_nationkey = s_nationkey AND p_name LIKE '%green%'
) AS margins
GROUP BY exporter, order_year
ORDER BY exporter, order_year DESC;

-- The twenty customers who returned the most of a quarter's orders.
CREATE MATERIALIZED VIEW q10 AS
SELECT c_custkey, c_name, SUM(l_extendedprice * (1 - l_discount)) AS lost, c_acctbal, n_name, c_address, c_phone,
       c_comment
FROM customer, orders, lineitem, nation
WHERE o_custkey = c_custkey AND l_orderkey = o_orderkey AND n_nationkey = c_nationkey
  AND l_returnflag = 'R' AND o_orderdate >= DATE '1993-10-01' AND o_orderdate < DATE '1994-01-01'
GROUP BY c_custkey, c_name, c_acctbal, c_phone, n_name, c_address, c_comment
ORDER BY lost DESC
LIMIT 20;

-- The parts that are over 1% of the value of a nation's stock.
CREATE MATERIALIZED VIEW q11 AS
SELECT ps_partkey, SUM(ps_supplycost * ps_availqty) AS worth
FROM partsupp, supplier, nation
WHERE s_suppkey = ps_suppkey AND n_nationkey = s_nationkey AND n_name = 'PERU'
GROUP BY ps_partkey
HAVING SUM(ps_supplycost * ps_availqty) > (
  SELECT SUM(ps_supplycost * ps_availqty) * 0.01
  FROM partsupp, supplier, nation
  WHERE s_suppkey = ps_suppkey AND n_nationkey = s_nationkey AND n_name = 'PERU')
ORDER BY worth DESC;

-- A year's lines that left on time and came late, for two ways of shipping, by how pressing the order was.
CREATE MATERIALIZED VIEW q12 AS
SELECT l_shipmode,
       SUM(CASE WHEN o_orderpriority = '1-URGENT' OR o_orderpriority = '2-HIGH' THEN 1 ELSE 0 END) AS pressing,
       SUM(CASE WHEN o_orderpriority <> '1-URGENT' AND o_orderpriority <> '2-HIGH' THEN 1 ELSE 0 END) AS ordinary
FROM orders, lineitem
WHERE l_orderkey = o_orderkey AND l_shipmode IN ('MAIL', 'SHIP')
  AND l_shipdate < l_commitdate AND l_commitdate < l_receiptdate
  AND l_receiptdate >= DATE '1994-01-01' AND l_receiptdate < DATE '1995-01-01'
GROUP BY l_shipmode
ORDER BY l_shipmode;

-- How many customers have no order, one, two and so on, leaving out special requests.
CREATE MATERIALIZED VIEW q13 AS
SELECT placed, COUNT(*) AS customers
FROM (
  SELECT c_custkey, COUNT(o_orderkey) AS placed
  FROM customer LEFT JOIN orders ON o_custkey = c_custkey AND o_comment NOT LIKE '%special%requests%'
  GROUP BY c_custkey
) AS per_customer
GROUP BY placed
ORDER BY customers DESC, placed DESC;

-- The percentage of a month's sales that came from promoted parts.
CREATE MATERIALIZED VIEW q14 AS
SELECT 100.00 * SUM(CASE WHEN p_type LIKE 'PROMO%' THEN l_extendedprice * (1 - l_discount) ELSE 0 END)
       / SUM(l_extendedprice * (1 - l_discount)) AS promoted
FROM lineitem, part
WHERE p_partkey = l_partkey AND l_shipdate >= DATE '1995-09-01' AND l_shipdate < DATE '1995-10-01';

-- The suppliers who sold the most in a quarter. The specification's own view is a WITH query.
CREATE MATERIALIZED VIEW q15 AS
WITH takings AS (
  SELECT l_suppkey AS seller, SUM(l_extendedprice * (1 - l_discount)) AS sales
  FROM lineitem
  WHERE l_shipdate >= DATE '1996-01-01' AND l_shipdate < DATE '1996-04-01'
  GROUP BY l_suppkey)
SELECT s_suppkey, s_name, s_address, s_phone, sales
FROM supplier, takings
WHERE seller = s_suppkey AND sales = (SELECT MAX(sales) FROM takings)
ORDER BY s_suppkey;

-- How many suppliers without complaints offer each kind of part.
CREATE MATERIALIZED VIEW q16 AS
SELECT p_brand, p_type, p_size, COUNT(DISTINCT ps_suppkey) AS suppliers
FROM partsupp, part
WHERE p_partkey = ps_partkey
  AND p_size IN (3, 9, 14, 19, 23, 36, 45, 49) AND p_brand <> 'Brand#45' AND p_type NOT LIKE 'MEDIUM POLISHED%'
  AND ps_suppkey NOT IN (SELECT s_suppkey FROM supplier WHERE s_comment LIKE '%Customer%Complaints%')
GROUP BY p_brand, p_type, p_size
ORDER BY suppliers DESC, p_brand, p_type, p_size;

-- The yearly sales, for one brand and container, of lines with under a fifth of their part's mean quantity.
CREATE MATERIALIZED VIEW q17 AS
SELECT SUM(small.l_extendedprice) / 7.0 AS yearly
FROM lineitem small, part
WHERE p_partkey = small.l_partkey AND p_brand = 'Brand#45' AND p_container = 'JUMBO PACK'
  AND small.l_quantity < (SELECT 0.2 * AVG(usual.l_quantity) FROM lineitem usual WHERE usual.l_partkey = p_partkey);

-- The hundred dearest orders of a large quantity.
CREATE MATERIALIZED VIEW q18 AS
SELECT c_name, c_custkey, o_orderkey, o_orderdate, o_totalprice, SUM(l_quantity) AS quantity
FROM customer, orders, lineitem
WHERE o_custkey = c_custkey AND l_orderkey = o_orderkey
  AND o_orderkey IN (SELECT l_orderkey FROM lineitem GROUP BY l_orderkey HAVING SUM(l_quantity) > 180)
GROUP BY c_name, c_custkey, o_orderkey, o_orderdate, o_totalprice
ORDER BY o_totalprice DESC, o_orderdate
LIMIT 100;

-- The sales of three classes of part that were flown and handed over in person. 'REG AIR' is as the data spells it.
CREATE MATERIALIZED VIEW q19 AS
SELECT SUM(l_extendedprice * (1 - l_discount)) AS sales
FROM lineitem, part
WHERE (p_partkey = l_partkey AND l_shipmode IN ('AIR', 'REG AIR') AND l_shipinstruct = 'DELIVER IN PERSON'
       AND p_brand = 'Brand#52' AND p_size BETWEEN 1 AND 5 AND l_quantity >= 10 AND l_quantity <= 10 + 10
       AND p_container IN ('SM BOX', 'SM CASE', 'SM PACK', 'SM PKG'))
   OR (p_partkey = l_partkey AND l_shipmode IN ('AIR', 'REG AIR') AND l_shipinstruct = 'DELIVER IN PERSON'
       AND p_brand = 'Brand#23' AND p_size BETWEEN 1 AND 10 AND l_quantity >= 20 AND l_quantity <= 20 + 10
       AND p_container IN ('MED BAG', 'MED BOX', 'MED PACK', 'MED PKG'))
   OR (p_partkey = l_partkey AND l_shipmode IN ('AIR', 'REG AIR') AND l_shipinstruct = 'DELIVER IN PERSON'
       AND p_brand = 'Brand#33' AND p_size BETWEEN 1 AND 15 AND l_quantity >= 27 AND l_quantity <= 27 + 10
       AND p_container IN ('LG BOX', 'LG CASE', 'LG PACK', 'LG PKG'));

-- A nation's suppliers who hold over half of what they shipped in a year of some part of one colour.
CREATE MATERIALIZED VIEW q20 AS
SELECT s_name, s_address
FROM supplier, nation
WHERE n_nationkey = s_nationkey AND n_name = 'PERU'
  AND s_suppkey IN (
    SELECT ps_suppkey
    FROM partsupp
    WHERE ps_partkey IN (SELECT p_partkey FROM part WHERE p_name LIKE 'almond%')
      AND ps_availqty > (
        SELECT 0.5 * SUM(l_quantity)
        FROM lineitem
        WHERE l_partkey = ps_partkey AND l_suppkey = ps_suppkey
          AND l_shipdate >= DATE '1994-01-01' AND l_shipdate < DATE '1995-01-01'))
ORDER BY s_name;

-- A nation's suppliers who alone were late in a finished order that had several.
CREATE MATERIALIZED VIEW q21 AS
SELECT s_name, COUNT(*) AS delays
FROM supplier, lineitem own, orders, nation
WHERE own.l_suppkey = s_suppkey AND o_orderkey = own.l_orderkey AND n_nationkey = s_nationkey
  AND n_name = 'PERU' AND o_orderstatus = 'F' AND own.l_receiptdate > own.l_commitdate
  AND EXISTS (SELECT * FROM lineitem other WHERE other.l_orderkey = own.l_orderkey AND other.l_suppkey <> own.l_suppkey)
  AND NOT EXISTS (
    SELECT * FROM lineitem late
    WHERE late.l_orderkey = own.l_orderkey AND late.l_suppkey <> own.l_suppkey AND late.l_receiptdate > late.l_commitdate)
GROUP BY s_name
ORDER BY delays DESC, s_name
LIMIT 100;

-- Customers with no order and more than the mean positive balance, for seven dialling codes.
CREATE MATERIALIZED VIEW q22 AS
SELECT dialling_code, COUNT(*) AS customers, SUM(c_acctbal) AS balance
FROM (
  SELECT Unicode::Substring(c_phone, 0, 2) AS dialling_code, c_acctbal
  FROM customer
  WHERE Unicode::Substring(c_phone, 0, 2) IN ('13', '17', '18', '23', '29', '30', '31')
    AND NOT EXISTS (SELECT * FROM orders WHERE o_custkey = c_custkey)
    AND c_acctbal > (
      SELECT AVG(c_acctbal)
      FROM customer
      WHERE c_acctbal > 0.00 AND Unicode::Substring(c_phone, 0, 2) IN ('13', '17', '18', '23', '29', '30', '31'))
) AS prospects
GROUP BY dialling_code
ORDER BY dialling_code;
