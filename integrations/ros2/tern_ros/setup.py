from setuptools import setup

setup(
    name="tern_ros",
    version="0.3.0",
    packages=["tern_ros"],
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/tern_ros"]),
        ("share/tern_ros", ["package.xml"]),
        ("share/tern_ros/launch", ["launch/tern.launch.xml"]),
    ],
    entry_points={"console_scripts": ["detect = tern_ros.detect:main", "policy = tern_ros.policy:main"]},
)
