#include "core/load/formats/files.h"
#include "core/load/formats/safetensors.h"
#include "core/load/input_error.h"
#include "core/tensor/array.h"

#include <QDir>
#include <QTemporaryDir>
#include <QTest>

#include <cmath>

using namespace retrograde;

class TensorTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void everyHalfSurvivesARoundTrip() {
        for (int bits = 0; bits <= UINT16_MAX; ++bits) {
            const float value = halfToFloat(static_cast<std::uint16_t>(bits));
            QVERIFY(std::isnan(value) ? std::isnan(halfToFloat(floatToHalf(value))) : floatToHalf(value) == bits);
        }
    }

    // The right-hand sides are what PyTorch gives.
    void narrowTypesRoundAndWrap() {
        const std::vector<double> values{0.1, 2049, 2051, 65519, 65520, 1e-8, 300};
        const auto as = [&](DType dtype) { return Array::fromDoubles({7}, dtype, values).toDoubles(); };
        QCOMPARE(as(DType::Half), (std::vector<double>{0.0999755859375, 2048, 2052, 65504, INFINITY, 0, 300}));
        QCOMPARE(as(DType::BFloat16)[0], 0.10009765625);
        QCOMPARE(as(DType::UInt8)[6], 44.0);
        QCOMPARE(as(DType::Bool)[5], 1.0);
    }

    void typesPromote() {
        QCOMPARE(promoteTypes(DType::UInt8, DType::Int8), DType::Int16);
        QCOMPARE(promoteTypes(DType::BFloat16, DType::Half), DType::Float32);
        QCOMPARE(promoteTypes(DType::Int64, DType::Half), DType::Half);
        QVERIFY(canCast(DType::Float64, DType::Half) && !canCast(DType::Float32, DType::Int64));
        QVERIFY(!canCast(DType::Int64, DType::Bool));
    }

    void layoutsKnowTheirShape() {
        const Layout transposed{{3, 2}, {1, 3}};
        const Layout everyOther{{2, 2}, {2, 8}, 1};
        QVERIFY(transposed.isDense() && !transposed.isContiguous() && !everyOther.isDense());
        QCOMPARE(everyOther.extent(), 12);
        QCOMPARE(everyOther.denseLike().strides, (Shape{1, 2}));
        QVERIFY(transposed.expanded({4, 3, 2}).hasInternalOverlap());
        QCOMPARE(broadcastShapes({5, 1, 3}, {0, 1}), (Shape{5, 0, 3}));
        QVERIFY_THROWS_EXCEPTION(OpError, broadcastShapes({2, 3}, {2}));
        QVERIFY_THROWS_EXCEPTION(OpError, numel({INT64_MAX, 2}));
    }

    void copiesFollowStrides() {
        const std::vector<double> values{1, 2, 3, 4, 5, 6};
        const Array matrix = Array::fromDoubles({2, 3}, DType::Float32, values);
        QCOMPARE(matrix.viewed({{3, 2}, {1, 3}}).toDoubles(), (std::vector<double>{1, 4, 2, 5, 3, 6}));
        copyInto(matrix.viewed({{2}, {3}, 1}), Array::full({}, DType::Int64, 9));
        QCOMPARE(matrix.toDoubles(), (std::vector<double>{1, 9, 3, 4, 9, 6}));
    }

    void memoryIsLimited() {
        const MemoryLimit limit(1000);
        for (int i = 0; i < 3; ++i) {
            const Array held = Array::empty({200}, DType::Float32);
            QVERIFY_THROWS_EXCEPTION(ValuesTooLarge, Array::empty({200}, DType::Float32));
        }
    }

    void safetensorsKeepEveryType() {
        const std::vector<double> values{0, 1, 100, 1};
        NamedArrays arrays;
        for (int type = 0; type <= static_cast<int>(DType::Float64); ++type) {
            arrays.emplace_back(std::string(1, static_cast<char>('a' + type)),
                                Array::fromDoubles({2, 2}, static_cast<DType>(type), values));
        }
        const std::string bytes = encodeSafetensors(arrays);
        const NamedArrays read = parseSafetensors(bytes, "t");
        QCOMPARE(read.size(), arrays.size());
        for (std::size_t i = 0; i < read.size(); ++i) {
            QCOMPARE(read[i].second.layout(), arrays[i].second.layout());
            QCOMPARE(read[i].second.toDoubles(), arrays[i].second.toDoubles());
        }
        for (std::size_t length = 0; length < bytes.size(); length += 7) {
            QVERIFY_THROWS_EXCEPTION(InputError, parseSafetensors(bytes.substr(0, length), "t"));
        }
    }

    void aWriteKeepsLinksAndLeavesNoDraft() {
        const QTemporaryDir folder;
        const std::string path = folder.filePath("file").toStdString();
        writeFileAtomically(path, "old");
        QVERIFY(QFile::link(folder.filePath("file"), folder.filePath("link")));
        writeFileAtomically(folder.filePath("link").toStdString(), "new");
        QCOMPARE(readFile(path), "new");
        QCOMPARE(QDir(folder.path()).entryList(QDir::Files).size(), 2);
        QVERIFY_THROWS_EXCEPTION(InputError, writeFileAtomically(path + "/inside", "text"));
    }
};

QTEST_APPLESS_MAIN(TensorTest)
#include "tst_tensor.moc"
