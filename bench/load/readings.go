package main

import (
	"fmt"
	"math/rand"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const valueBytes = 200

type reading struct{ key, value []byte }

func (r reading) record() *kgo.Record { return kgo.KeySliceRecord(r.key, r.value) }

const numberAt = valueBytes - len(`00000000"}`)

// numbered is a copy whose trace id ends in n.
func (r reading) numbered(n int) reading {
	return reading{r.key, fmt.Appendf(slices.Clip(r.value[:numberAt]), `%08d"}`, n)}
}

func numberIn(value []byte) int {
	n, err := strconv.Atoi(string(value[numberAt : valueBytes-2]))
	check(err)
	return n
}

// readings makes wind-turbine telemetry as JSON, the same on every run. The figures vary, so it compresses as real
// data would. The trace id is cut to make every value exactly valueBytes long.
func readings(count int) []reading {
	random := rand.New(rand.NewSource(1))
	states := []string{"running", "running", "running", "curtailed", "idle"}
	at := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	pool := make([]reading, count)
	for n := range pool {
		key := fmt.Appendf(nil, "turbine-%04d", random.Intn(5000))
		at = at.Add(time.Duration(random.Intn(20)) * time.Millisecond)
		value := fmt.Appendf(nil,
			`{"turbine":%q,"time":%q,"state":%q,"kw":%.1f,"wind_m_s":%.2f,"rotor_rpm":%.2f,"yaw_deg":%d,`+
				`"gearbox_c":%.1f,"trace":"%016x%016x%016x`,
			key, at.Format(time.RFC3339Nano), states[random.Intn(len(states))], 3000*random.Float64(),
			25*random.Float64(), 18*random.Float64(), random.Intn(360), 40+40*random.Float64(),
			random.Uint64(), random.Uint64(), random.Uint64())
		pool[n] = reading{key, append(value[:valueBytes-2], `"}`...)}
	}
	return pool
}
