package send_test

import (
	"path/filepath"
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

func (r *rig) parquet(name, query string) string {
	r.t.Helper()
	reply := r.db.Do(chtest.Request{Body: query + " FORMAT Parquet"})
	reply.MustOK(r.t)
	return r.save(name, string(reply.Body))
}

func TestParquetArrivesAsTheServerWroteIt(t *testing.T) {
	r := newRig(t, "")
	columns := `id UInt64, small Int8, wide Int128, ratio Float64, single Float32, price Decimal(20, 4), yes Bool, s String, fixed FixedString(3),
		maybe Nullable(String), tag LowCardinality(String), kind Enum8('a' = 1, 'b' = 2), day Date, far Date32, at DateTime('Asia/Tokyo'),
		fine DateTime64(6), key UUID, ip IPv4, list Array(Nullable(Int32)), lists Array(Array(String)), pairs Map(String, UInt16), pair Tuple(a UInt8, b String)`
	r.db.Create("source", columns)
	r.db.SQL(`INSERT INTO source VALUES
		(18446744073709551615, -128, -170141183460469231731687303715884105728, 0.1, 0.1, -1234567890123456.7891, true, 'a"\n\xff', 'x\0y', NULL, '', 'b', '2149-06-06', '1900-01-01',
			'2024-03-04 05:06:07', '1969-12-31 23:59:59.000001', '61f0c404-5cb3-11e7-907b-a6006ad3dba0', '10.1.2.3', [1, NULL], [[], ['a', '']], {'k': 1, '': 2}, (1, 'x')),
		(0, 0, 0, nan, -inf, 0, false, '', '', '', 'é', 'a', 0, 0, 0, 0, '00000000-0000-0000-0000-000000000000', '0.0.0.0', [], [], {}, (0, ''))`)
	r.table = r.db.Create("copy", columns)
	r.start(r.parquet("rows.parquet", "SELECT * FROM source")).exits(0, "2 rows acknowledged")
	r.holds("SELECT * FROM copy ORDER BY id", r.db.SQL("SELECT * FROM source ORDER BY id FORMAT Values"))
}

func TestParquetHoldsTheLargestFloatsAndADateAsItsDays(t *testing.T) {
	r := newRig(t, "")
	r.table = r.db.Create("copy", "large Float64, day Date")
	r.start(r.parquet("rows.parquet", "SELECT -1.7976931348623157e308 AS large, toUInt16(19000) AS day")).exits(0, "1 row acknowledged")
	r.holds("SELECT * FROM copy", "(-1.7976931348623157e308,'2022-01-08')")
}

// pyarrow wrote the file, since ClickHouse has no such type.
func TestParquetHalfFloatsAreNumbers(t *testing.T) {
	r := newRig(t, "")
	file, err := filepath.Abs("testdata/float16.parquet")
	if err != nil {
		t.Fatal(err)
	}
	r.table = r.db.Create("copy", "half Float32")
	r.start(file).exits(0, "6 rows acknowledged")
	r.holds("SELECT half FROM copy ORDER BY half", "(-inf),(-2),(5.9604645e-8),(0.3244629),(65504),(nan)")
}

func TestAParquetFilePastTheBodyLimitLoadsOnceUnlessForced(t *testing.T) {
	r := newRig(t, "limits.max_body = '1MiB'\nlimits.max_row = '64KiB'")
	file := r.parquet("large.parquet", "SELECT number AS id, hex(randomString(50)) AS s FROM numbers(40000)")
	r.start(file).exits(0, "40,000 rows acknowledged")
	r.start(file).exits(0, "already loaded", "--force")
	r.holds("SELECT count(), uniqExact(id) FROM t", "(40000,40000)")
	r.start("--force", file).exits(0, "40,000 rows acknowledged")
	r.holds("SELECT count(), uniqExact(id) FROM t", "(80000,40000)")
}

func TestAParquetFileThatIsCutOffIsNamedAsSuch(t *testing.T) {
	r := newRig(t, "")
	r.start(r.save("cut.parquet", "PAR1 and no more")).exits(1, "cut off or damaged")
}

func TestOneGivenColumnDoesNotTakeSeveralFields(t *testing.T) {
	r := newRig(t, "")
	r.start("--columns", "s", r.save("wide.csv", "a,1\nb,2\n")).exits(1, "the row has 2 fields")
	r.start("--columns", "s", r.save("narrow.csv", "a\n\"b,c\"\n")).exits(0, "2 rows acknowledged")
}

func TestCSVWithoutAHeaderLoadsGivenItsColumns(t *testing.T) {
	r := newRig(t, "")
	file := r.save("bare.csv", "a;1\r\n\r\nb;2\r\n")
	r.start(file).exits(1, "--columns")
	r.start("--columns", "S, id", file).exits(0, "2 rows acknowledged")
	r.holds("SELECT id, s FROM t ORDER BY id", "(1,'a'),(2,'b')")
}
