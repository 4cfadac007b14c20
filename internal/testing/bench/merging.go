package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
)

// hardShapes are the inputs that are the hardest to merge. Only the server can parse the last two.
var hardShapes = []shape{
	{"typed JSON", "ts DateTime64(3), service String, event JSON(user.id UInt64, kind LowCardinality(String), SKIP secret)", "JSONEachRow",
		func(body *strings.Builder, dice *rand.Rand, n int) {
			fmt.Fprintf(body, `{"ts":%d,"service":"s%d","event":{"user":{"id":%d},"kind":"click","secret":"x","score":%.3f,"tags":["a","b"]}}`+"\n",
				1_780_000_000_000+n, dice.IntN(20), dice.IntN(1e6), dice.Float64())
		}},
	{"Variant, Dynamic", "ts DateTime64(3), service String, v Variant(UInt64, String, Array(UInt64)), d Dynamic", "JSONEachRow",
		func(body *strings.Builder, dice *rand.Rand, n int) {
			values := []string{fmt.Sprint(dice.IntN(1e6)), `"some text"`, "[1,2,3]"}
			fmt.Fprintf(body, `{"ts":%d,"service":"s%d","v":%s,"d":%s}`+"\n", 1_780_000_000_000+n, dice.IntN(20), values[dice.IntN(3)], values[dice.IntN(3)])
		}},
	{"expressions", "ts DateTime64(3), service String, n UInt64", "Values",
		func(body *strings.Builder, dice *rand.Rand, _ int) {
			fmt.Fprintf(body, "(now64(3), concat('s', toString(%d)), %d + 1)\n", dice.IntN(20), dice.IntN(1e6))
		}},
	{"JSONColumns", "ts DateTime64(3), service String, n UInt64", "JSONColumns",
		func(body *strings.Builder, dice *rand.Rand, n int) {
			fmt.Fprintf(body, `{"ts":[%d],"service":["s%d"],"n":[%d]}`, 1_780_000_000_000+n, dice.IntN(20), dice.IntN(1e6))
		}},
}

// merging sends requests of one row.
func (b *bench) merging(ctx context.Context) error {
	printHeading("rows/request")
	for _, of := range hardShapes {
		fmt.Println(of.name)
		if err := b.compare(ctx, []contender{directContender, b.proxyContender()}, of, 1); err != nil {
			return fmt.Errorf("%s: %w", of.name, err)
		}
	}
	return nil
}
