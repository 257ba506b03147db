#pragma once

// Python's operators and protocols, for any value. All of them throw Raised where Python would raise.

#include "core/load/script/runtime/value.h"

namespace retrograde::script {

std::string typeName(const Value& value);
std::string repr(const Value& value);
std::string str(const Value& value);
bool truth(const Value& value);
inline bool truthOr(const Value& value, bool fallback) {
    return value.isGiven() ? truth(value) : fallback;
}

bool identical(const Value& a, const Value& b);
/// Identical or `==`: the test that collections use.
bool equal(const Value& a, const Value& b);
Value unary(Operator op, const Value& operand);
Value binary(Operator op, const Value& left, const Value& right);
Value inPlace(Operator op, const Value& left, const Value& right);
/// The answer of a comparison, given which side is greater.
bool holds(Operator comparison, std::partial_ordering order);

/// Unbound if there is no such attribute.
Value findAttribute(const Value& value, const std::string& name);
Value attribute(const Value& value, const std::string& name);
/// As findAttribute, but also unbound for what we would refuse: for a script that asks whether something exists.
Value probeAttribute(const Value& value, const std::string& name);
/// `types` is a class or a tuple of them.
bool isInstance(const Value& value, const Value& types);
/// The object, or a TypeError saying that this None or number lacks the ability.
Object& objectThat(const Value& value, std::string_view lacksAbility);
Value call(const Value& callee, Arguments arguments);
Next iterate(const Value& iterable);
Items collect(const Value& iterable);
/// A stable sort by `<`, which stays within bounds however inconsistent the comparisons are.
void sort(Items& items, const Value& key, bool reverse);

int64_t toInteger(const Value& value);
/// The value itself, or that of a tensor with one element.
Value toNumber(const Value& value);
/// Throws Rejection for a number whose source is Value::kUnknown.
const Value& known(const Value& number);
double toReal(const Value& value);
const std::string& toText(const Value& value);
/// A subscript as a position from the start, or an IndexError.
int64_t toPosition(const Value& key, int64_t length, std::string_view container);
/// The integer part of a float.
int64_t truncate(double real);

} // namespace retrograde::script
