package kernel

// Memo keeps one value for each key. Most requests have only a few, which need no map.
type Memo[K comparable, V any] struct {
	first [4]struct {
		key   K
		value *V
	}
	rest map[K]*V
}

// Get returns the value of a key, which load fills in the first time.
func (m *Memo[K, V]) Get(key K, load func(*V)) *V {
	for i := range m.first {
		switch known := &m.first[i]; {
		case known.value == nil:
			known.key, known.value = key, new(V)
			load(known.value)
			return known.value
		case known.key == key:
			return known.value
		}
	}
	value := m.rest[key]
	if value == nil {
		if m.rest == nil {
			m.rest = map[K]*V{}
		}
		value = new(V)
		load(value)
		m.rest[key] = value
	}
	return value
}
