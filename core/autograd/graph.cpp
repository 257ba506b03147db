#include "core/autograd/graph.h"

#include "core/autograd/runtime.h"

namespace retrograde {

void bury(Counted* object) {
    Runtime& runtime = object->runtime;
    if (runtime.burying) {
        runtime.graveyard.push_back(object);
        return;
    }
    runtime.burying = true;
    delete object;
    while (!runtime.graveyard.empty()) {
        const Counted* next = runtime.graveyard.back();
        runtime.graveyard.pop_back();
        delete next;
    }
    runtime.burying = false;
}

Storage::~Storage() {
    runtime.forget(*this);
}

Variable::~Variable() {
    runtime.forget(*this);
}

Node::Node(Runtime& owner, Symbol name, NodeKind kind) : Counted(owner), id(owner.enrol(*this, name, kind)) {}

Node::~Node() {
    runtime.forget(*this);
}

void Node::clear() {
    edges.clear();
    watchers = nullptr;
}

} // namespace retrograde
